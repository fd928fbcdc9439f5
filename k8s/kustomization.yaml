apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: heaplens
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - networkpolicy.yaml

# Once the image is in your registry:
# images:
#   - name: heaplens
#     newName: registry.example.com/heaplens
#     newTag: 0.1.1

# To keep the profiles when the pod is evicted or deleted:
# components:
#   - components/persistent-dumps
