apiVersion: idemgate/v1
name: webhooks
routes:
  event:
    match: POST /hooks/{provider}
    key: required
    keyFrom: {body: /id}
    # Each provider has its own path and its own event ids.
    scope: [path]
    # Senders deliver again after any failure, and expect the event to be handled then.
    release: [307, 308, 4xx, 5xx]
    # A dropped connection or a timeout is such a failure too.
    onUnknown: retry
    # Longer than the sender's retry period.
    retention: 96h
    fingerprint:
      version: 1
      # These change from one delivery to the next.
      exclude: [/delivery, /pending_webhooks]
