apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, counters.yaml]
nameSuffix: -0-2
labels:
  # The pods take API_VERSION from this label.
  - pairs:
      fuelcast/api-version: "0.2"
    includeSelectors: true
images:
  # Your registry's image, of a release that writes this version's schemas.
  - { name: fuelcast, newName: registry.example.com/fuelcast, newTag: 0.1.2 }
