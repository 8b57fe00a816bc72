# The first call makes a payment.
bin/demo-grpc -call 127.0.0.1:10000 '{"request_id": "order-1", "amount": 1200, "currency": "usd", "attempt": 1}'

# Its retry gets the stored response.
bin/demo-grpc -call 127.0.0.1:10000 '{"request_id": "order-1", "amount": 1200, "currency": "usd", "attempt": 2}'

# Another amount under the same id gets INVALID_ARGUMENT, with the name of the field.
bin/demo-grpc -call 127.0.0.1:10000 '{"request_id": "order-1", "amount": 9900, "currency": "usd"}'

# The client's deadline passes before the service responds. The attempt continues.
bin/demo-grpc -call 127.0.0.1:10000 -delay 2s -deadline 1s '{"request_id": "order-2", "amount": 500, "currency": "usd"}'

# The retry gets that attempt's response.
bin/demo-grpc -call 127.0.0.1:10000 '{"request_id": "order-2", "amount": 500, "currency": "usd"}'
