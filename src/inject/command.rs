//! What a container runs, by Kubernetes' rules for `command`, `args` and the image.

use super::documents::Node;
use super::error::PodError;

/// What an image's config says of how it is run.
#[derive(Clone, Default)]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub stop_signal: Option<String>,
    pub is_for_windows: bool,
}

/// Returns the config of the image with this name, or why it cannot be had.
pub type ReadImage<'a> = &'a mut dyn FnMut(&str) -> Result<ImageConfig, String>;

pub struct Original {
    pub command: Vec<Node>,
    /// The image's CMD, if it applies. It would be dropped once the container has a `command`.
    pub default_args: Vec<Node>,
    /// This is empty for a container with a `command`, whose image is not read.
    pub image: ImageConfig,
}

impl Original {
    pub fn of(container: &Node, name: &str, read_image: ReadImage<'_>) -> Result<Self, PodError> {
        let (command, args) = (container.get("command").items(), container.get("args").items());
        if !command.is_empty() {
            return Ok(Self { command: command.to_vec(), default_args: Vec::new(), image: ImageConfig::default() });
        }
        let image = container.get("image").text().ok_or_else(|| PodError::NoImage(name.to_owned()))?;
        let image = read_image(image).map_err(|cause| PodError::UnreadableImage {
            container: name.to_owned(),
            image: image.to_owned(),
            cause,
        })?;
        // `ENTRYPOINT [""]` is how a Dockerfile clears that of its base.
        let command = if image.entrypoint == [""] { Vec::new() } else { literal(&image.entrypoint) };
        let default_args = if args.is_empty() { literal(&image.cmd) } else { Vec::new() };
        if command.is_empty() && args.is_empty() && default_args.is_empty() {
            return Err(PodError::NoCommand(name.to_owned()));
        }
        Ok(Self { command, default_args, image })
    }

    /// The program and all its arguments.
    pub fn words<'a>(&'a self, container: &'a Node) -> Vec<&'a str> {
        let words = self.command.iter().chain(container.get("args").items()).chain(&self.default_args);
        words.map(|word| word.text().unwrap_or_default()).collect()
    }

    pub fn is_dacapo(&self, container: &Node) -> bool {
        self.words(container).first().is_some_and(|program| program.rsplit('/').next() == Some("dacapo"))
    }

    /// s6-overlay, whose entry point is `/init`, and systemd work only as PID 1.
    pub fn is_init_system(&self, container: &Node) -> bool {
        let inits = ["/init", "/sbin/init", "/usr/sbin/init", "/lib/systemd/systemd", "/usr/lib/systemd/systemd"];
        self.words(container).first().is_some_and(|program| inits.contains(program))
    }
}

/// Escapes words that the kubelet must not expand. It replaces `$(NAME)` by a variable, and `$$` by `$`.
pub fn literal(words: &[String]) -> Vec<Node> {
    let escaped = |word: &String| {
        if word.contains("$(") || word.contains("$$") { word.replace('$', "$$") } else { word.clone() }
    };
    words.iter().map(escaped).map(Node::Text).collect()
}
