# Moves the profiles from an emptyDir, which an eviction wipes, to a claim. For one Deployment of one replica.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - target:
      kind: Deployment
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        # A rolling update would wait forever for a volume that the old pod holds on another node.
        strategy:
          $patch: replace
          type: Recreate
        template:
          spec:
            volumes:
              - name: heaplens-dumps
                emptyDir: null
                persistentVolumeClaim:
                  claimName: heaplens-dumps
