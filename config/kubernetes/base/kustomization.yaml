# What all API versions share. Apply a version's folder, not this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, serve.yaml]
