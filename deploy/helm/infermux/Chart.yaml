apiVersion: v2
name: infermux
description: Serves models over the Triton, TensorFlow Serving and BentoML APIs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
