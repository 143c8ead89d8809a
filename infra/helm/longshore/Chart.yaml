apiVersion: v2
name: longshore
description: Copies the images that a cluster runs into your own registry, and moves workloads to the copies
type: application
version: 0.1.0
appVersion: "0.1.0"
# The first release in which ValidatingAdmissionPolicy is stable.
kubeVersion: ">=1.30.0-0"
keywords: [registry, mirror, oci, ecr]
