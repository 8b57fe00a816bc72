openapi: 3.1.0
info: {title: Payments, version: 1.0.0}
paths:
  /v1/payments:
    post:
      operationId: createPayment
      parameters:
        - {name: Idempotency-Key, in: header, schema: {type: string}}
        - {name: X-Account-Id, in: header, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount, currency]
              properties:
                amount: {type: integer}
                currency: {type: string}
                customer: {type: string}
      responses:
        "201": {description: The payment was created.}
