apiVersion: v2
name: rekindle
description: Run long tasks in microVMs, and resume them when they die
version: 0.1.0
kubeVersion: ">=1.25.0-0"
