apiVersion: v2
name: podferry
description: A virtual Kubernetes node that hands its pods to a provider, such as a Slurm cluster
type: application
version: 0.2.0
appVersion: 0.2.0
