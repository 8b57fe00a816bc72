envoyGateway:
  enabled: true
  spec:
    provider:
      kubernetes:
        envoyDeployment:
          replicas: 3
monitoring:
  podMonitor: {enabled: true}
  alerts: {enabled: true}
