# The receiver fails: its 500 is forwarded, and the event's id is released.
curl -i http://127.0.0.1:10000/hooks/shop -H 'Content-Type: application/json' -H 'X-Demo-Fail: yes' \
  -d '{"id": "evt_1", "type": "order.paid", "delivery": {"attempt": 1}}'

# The second delivery is handled: 200.
curl -i http://127.0.0.1:10000/hooks/shop -H 'Content-Type: application/json' \
  -d '{"id": "evt_1", "type": "order.paid", "delivery": {"attempt": 2}}'

# The third delivery gets the stored response.
curl -i http://127.0.0.1:10000/hooks/shop -H 'Content-Type: application/json' \
  -d '{"id": "evt_1", "type": "order.paid", "delivery": {"attempt": 3}}'

# The same id from another provider is another event.
curl -i http://127.0.0.1:10000/hooks/bank -H 'Content-Type: application/json' \
  -d '{"id": "evt_1", "type": "transfer.settled"}'

# The service has handled two events.
curl -i http://127.0.0.1:10000/v1/payments
