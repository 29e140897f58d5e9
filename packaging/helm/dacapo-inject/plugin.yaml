# Helm 4 takes only a plugin as a post-renderer. This one runs the dacapo on the PATH, with each --post-renderer-args.
apiVersion: v1
type: postrenderer/v1
name: dacapo-inject
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/inject.sh
