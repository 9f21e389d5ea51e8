// Describes the link from the schemas that check it. `node test/link/openapi.js` rewrites docs/openapi.json.
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { BATCH_METHODS, METHODS, SOCKET_METHODS } from '#lib/link/methods.js';
import { batchSchema, capabilitiesSchema, controlSchema, lineSchema, PATHS } from '#lib/link/protocol.js';

export const OPENAPI_FILE = new URL('../../docs/openapi.json', import.meta.url);

const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const content = (type, schema) => ({ content: { [type]: { schema } } });
const plain = (description) => ({ description, ...content('text/plain', { type: 'string' }) });
const COMMON = { 401: plain('No valid credential.') };

const namesOf = (methods) => methods.map(({ name }) => name).join(', ');

/** Joins the lines of each paragraph. */
const prose = (text) => text.trim().replace(/(?<!\n)\n(?!\n)/g, ' ');

const ABOUT = prose(`
The protocol between a podferry node and an executor. It carries the Provider contract, whose types are documented in
the package.

Within version 1, fields, methods, features and error codes may be added: ignore what you do not know. A method that
the provider lacks fails with the code \`NotSupported\`. An HTTP status other than 200 says nothing about any pod.`);

const CALLING = prose(`
The calls run side by side. The reply has one \`Line\` of JSON for each thing that happens, as it happens: any number
of \`event\` and \`report\` lines for a call, then its \`result\` or its \`error\`. The result of method M fits the
schema \`MResult\`. A line is sent at least every \`heartbeatSeconds\` (default 10), empty if need be.

\`session\` names the caller's process, and ids rise within it. Closing the request cancels its unanswered calls;
\`cancel\` names calls of the session's other requests. A \`createPod\` that arrives after a \`deletePod\` with a higher
id fails. \`watchPods\` reports every pod and then each change, so calling it again resumes after a break.`);

const STREAMING = prose(`
One WebSocket carries one call. A text message is a \`Control\`. A binary message is a stream's number in one byte,
then at most 65,536 bytes of that stream: 0 stdin, 1 stdout, 2 stderr, 3 a log or a connection.

The caller starts with \`open\`. For a log or a connection the executor sends \`opened\` once the provider has.
\`ack\` acknowledges one binary message of a stream, and at most 16 may be unacknowledged. \`end\` closes one direction
of a stream. The executor finishes with \`result\` or \`error\`. Closing the socket cancels the call. Both ends ping,
and give up after three silent heartbeats.`);

function schemas() {
  const named = Object.fromEntries(
    METHODS.flatMap(({ name, params, result = z.null() }) => [
      [`${name}Params`, params],
      [`${name}Result`, result],
    ]),
  );
  const { $defs, properties } = z.toJSONSchema(
    z.object({ ...named, batchSchema, capabilitiesSchema, controlSchema, lineSchema }),
    { io: 'input' },
  );
  const byMethod = (methods) =>
    methods.map(({ name }) => ({
      if: { properties: { method: { const: name } } },
      then: { properties: { params: ref(`${name}Params`) } },
    }));
  $defs.Batch.properties.calls.items.allOf = byMethod(BATCH_METHODS);
  $defs.Control.properties.open.allOf = byMethod(SOCKET_METHODS);
  const all = { ...$defs, ...Object.fromEntries(Object.keys(named).map((name) => [name, properties[name]])) };
  const tidy = (key, value) => (key === 'id' && typeof value === 'string' ? undefined : value);
  return JSON.parse(JSON.stringify(all, tidy).replaceAll('#/$defs/', '#/components/schemas/'));
}

export const describeLink = () => ({
  openapi: '3.1.0',
  info: { title: 'The podferry link', version: '1', description: ABOUT },
  security: [{ token: [] }, { certificate: [] }],
  paths: {
    [PATHS.capabilities]: {
      get: {
        operationId: 'capabilities',
        summary: 'The methods that the provider has, and the largest request.',
        responses: {
          200: { description: 'What the executor offers.', ...content('application/json', ref('Capabilities')) },
          ...COMMON,
        },
      },
    },
    [PATHS.calls]: {
      post: {
        operationId: 'calls',
        summary: `Makes and cancels calls of ${namesOf(BATCH_METHODS)}.`,
        description: CALLING,
        requestBody: { required: true, ...content('application/json', ref('Batch')) },
        responses: {
          200: { description: 'The answers, a line each.', ...content('application/x-ndjson', ref('Line')) },
          400: plain('The body is not a batch. A call with bad params fails on its own, with an error line.'),
          403: plain('The credential may not act for this owner.'),
          413: plain('The body is longer than maxBodyBytes.'),
          ...COMMON,
        },
      },
    },
    [PATHS.streams]: {
      get: {
        operationId: 'streams',
        summary: `Opens a WebSocket for one call of ${namesOf(SOCKET_METHODS)}.`,
        description: STREAMING,
        responses: {
          101: { description: 'The WebSocket is open.' },
          426: plain('The request asked for no upgrade.'),
          503: plain('The executor carries as many streams as it may.'),
          ...COMMON,
        },
      },
    },
    [PATHS.health]: {
      get: {
        operationId: 'health',
        summary: "Whether the backend is well, going by the provider's latest answers to a node.",
        responses: { 200: plain('It is.'), 503: plain('It is not, and why.'), ...COMMON },
      },
    },
    [PATHS.metrics]: {
      get: {
        operationId: 'metrics',
        summary: "The executor's and the provider's series.",
        responses: { 200: plain("Prometheus's text format."), ...COMMON },
      },
    },
  },
  components: {
    securitySchemes: { token: { type: 'http', scheme: 'bearer' }, certificate: { type: 'mutualTLS' } },
    schemas: schemas(),
  },
});

if (process.argv[1] === fileURLToPath(import.meta.url))
  writeFileSync(OPENAPI_FILE, `${JSON.stringify(describeLink(), undefined, 2)}\n`);
