# Runners for a registry that only the cluster can reach. The chart needs runners.enabled=true.
apiVersion: longshore.io/v1alpha1
kind: RunnerPool
metadata:
  name: on-prem
spec:
  maxReplicas: 4
  tasks:
    hosts: [registry.corp.example.com]
  vars:
    concurrency: 8
  varSecrets:
    # A kubernetes.io/dockerconfigjson Secret, with logins for that registry and for the mirror.
    - name: registry-logins
    # One with the key ca.crt.
    - name: corp-authority
