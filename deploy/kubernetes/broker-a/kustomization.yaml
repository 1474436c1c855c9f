apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../broker]
nameSuffix: -a
labels:
  # The group's brokerName. It must be "broker" and the suffix, as its Service is named.
  - pairs: { app.kubernetes.io/instance: broker-a }
    includeSelectors: true
