// The benchmark's payment service on Node: plain, or behind one of two idempotency libraries.
// usage: node service.js plain|node-idempotency|powertools PORT [VALKEY_URL]
import { createServer } from 'node:http';

const [kind, port, url] = process.argv.slice(2);
const day = 24 * 60 * 60;

// The same 500 bytes as load.Receipt.
const receipt = (id, note) => JSON.stringify({ id, status: 'succeeded', note });
const note = 'x'.repeat(500 - receipt('k'.repeat(36), '').length);

let executionCount = 0;

async function pay({ headers }) {
  executionCount++;
  return { status: 201, body: receipt(headers['idempotency-key'], note) };
}

const kinds = {
  plain: async () => pay,

  async 'node-idempotency'() {
    const { Idempotency } = await import('@node-idempotency/core');
    const { RedisStorageAdapter } = await import('@node-idempotency/storage-adapter-redis');
    const storage = new RedisStorageAdapter({ url });
    await storage.connect();
    const idempotency = new Idempotency(storage, { enforceIdempotency: true, cacheTTLMS: day * 1000 });
    return async (request) => {
      request.options = { cacheKeyPrefix: request.headers['x-account-id'] };
      const stored = await idempotency.onRequest(request);
      if (stored) return { status: stored.additional.status, body: stored.body };
      const result = await pay(request);
      await idempotency.onResponse(request, { body: result.body, additional: { status: result.status } });
      return result;
    };
  },

  // With its cache persistence layer. The AWS SDK is not installed, so it connects only to Valkey.
  async powertools() {
    const { IdempotencyConfig, makeIdempotent } = await import('@aws-lambda-powertools/idempotency');
    const { CachePersistenceLayer } = await import('@aws-lambda-powertools/idempotency/cache');
    const { createClient } = await import('@redis/client');
    const handler = makeIdempotent(pay, {
      persistenceStore: new CachePersistenceLayer({ client: await createClient({ url }).connect() }),
      keyPrefix: 'payments',
      config: new IdempotencyConfig({
        eventKeyJmesPath: '[headers."x-account-id", headers."idempotency-key"]',
        payloadValidationJmesPath: 'body',
        throwOnNoIdempotencyKey: true,
        useLocalCache: true,
        expiresAfterSeconds: day,
      }),
    });
    const context = { getRemainingTimeInMillis: () => 30_000 };
    return (request) => handler(request, context);
  },
};

const handle = await kinds[kind]();

function reply(response, { status, body }) {
  response.writeHead(status, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) });
  response.end(body);
}

const server = createServer((request, response) => {
  const { method, url: path, headers } = request;
  if (path === '/count') return reply(response, { status: 200, body: String(executionCount) });
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', async () => {
    try {
      reply(response, await handle({ method, path, headers, body: JSON.parse(Buffer.concat(chunks).toString()) }));
    } catch (error) {
      reply(response, { status: 500, body: JSON.stringify({ error: String(error) }) });
    }
  });
});
// Envoy's connections are idle while other variants are measured.
server.keepAliveTimeout = 0;
server.listen(Number(port), '127.0.0.1');
