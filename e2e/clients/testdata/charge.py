"""Makes one charge with Stripe's library, and prints the charge or Stripe's error as JSON."""

import json
import sys

import stripe

call = json.loads(sys.argv[1])
stripe.enable_telemetry = False
client = stripe.StripeClient(
    call["Secret"],
    base_addresses={"api": call["URL"]},
    max_network_retries=call["Retries"],
    http_client=stripe.RequestsClient(timeout=call["Timeout"] / 1e9),
)
try:
    charge = client.v1.charges.create(
        {"amount": call["Amount"], "currency": "usd", "metadata": {call["Note"]: "1"} if call["Note"] else {}},
        {"idempotency_key": call["Key"]} if call["Key"] else {},
    )
    print(json.dumps({"ID": charge.id, "Amount": charge.amount}))
except stripe.StripeError as error:
    print(json.dumps({"Error": error.user_message, "Code": error.error.code if error.error else ""}))
