# In this folder:
#   (umask 077; muster token >token)
#   kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service.yaml
  - job.yaml
secretGenerator:
  - name: train
    files:
      - token
