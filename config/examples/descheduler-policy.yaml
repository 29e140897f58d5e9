apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictTotal: 5
profiles:
  - name: stuck
    pluginConfig:
      - name: RemovePodsHavingTooManyRestarts
        args:
          podRestartThreshold: 5
      - name: PodLifeTime
        args:
          maxPodLifeTimeSeconds: 900
          states: [ContainerCreating, ImagePullBackOff]
    plugins:
      deschedule:
        enabled: [RemovePodsHavingTooManyRestarts, PodLifeTime]
