valkey:
  enabled: false
store:
  url: rediss://records.example.com:6379
  secret: {name: records, sealKey: seal, caKey: ca.crt}
envoyGateway:
  enabled: true
  delivery: imageVolume
  imageVolumeFeatureGate: true
