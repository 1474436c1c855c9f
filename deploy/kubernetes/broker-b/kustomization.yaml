apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../broker]
nameSuffix: -b
labels:
  # The group's brokerName. It must be "broker" and the suffix, as its Service is named.
  - pairs: { app.kubernetes.io/instance: broker-b }
    includeSelectors: true
