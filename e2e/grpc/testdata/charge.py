"""Makes one call for each JSON line on standard input, with grpcio's own retries, and prints each result."""

import base64
import json
import sys

import grpc


def make_call(address: str, service_config: str, key: str, message: bytes) -> dict[str, object]:
    with grpc.insecure_channel(address, options=[("grpc.service_config", service_config)]) as channel:
        charge = channel.unary_unary("/test.Payments/Charge")
        try:
            response: bytes = charge(message, metadata=[("idempotency-key", key)], timeout=60)
        except grpc.RpcError as error:
            details = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
            return {"Code": error.code().value[0], "Details": base64.b64encode(details).decode()}
        return {"Response": base64.b64encode(response).decode()}


for line in sys.stdin:
    call = json.loads(line)
    result = make_call(call["Addr"], call["ServiceConfig"], call["Key"], base64.b64decode(call["Message"]))
    print(json.dumps(result), flush=True)
