// Describes the link from the schemas that check it. `node test/link/openapi.js` rewrites docs/openapi.json.
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import {
  batchSchema,
  CALLS,
  capabilitiesSchema,
  controlSchema,
  lineSchema,
  PATHS,
  STREAMS,
} from '#lib/link/protocol.js';

export const OPENAPI_FILE = new URL('../../docs/openapi.json', import.meta.url);

const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const content = (type, schema) => ({ content: { [type]: { schema } } });
const refusal = (description) => ({ description, ...content('text/plain', { type: 'string' }) });
const COMMON = { 401: refusal('No valid credential.') };

const ABOUT = `The protocol between a podferry node and an executor. It carries the Provider contract, whose types are documented in the package.

Within version 1, fields, methods, features and error codes may be added: ignore what you do not know. A method that the provider lacks fails with the code \`NotSupported\`. An HTTP status other than 200 says nothing about any pod.`;

const CALLING = `The calls run side by side. The reply has one \`Line\` of JSON for each thing that happens, as it happens: any number of \`event\` and \`report\` lines for a call, then its \`result\` or its \`error\`. The result of method M fits the schema \`MResult\`. A line is sent at least every \`heartbeatSeconds\` (default 10), empty if need be.

\`session\` names the caller's process, and ids rise within it. Closing the request cancels its unanswered calls; \`cancel\` names calls of the session's other requests. A \`createPod\` that arrives after a \`deletePod\` with a higher id fails. \`watchPods\` reports every pod and then each change, so calling it again resumes after a break.`;

const STREAMING = `One WebSocket carries one call. A text message is a \`Control\`. A binary message is a lane's number in one byte, then at most 65,536 bytes of that lane: 0 stdin, 1 stdout, 2 stderr, 3 a log or a forwarded port.

The caller starts with \`open\`. For logs and portForward the executor sends \`opened\` once the provider has. \`ack\` acknowledges one binary message of a lane, and at most 16 may be unacknowledged. \`end\` closes one direction of a lane. The executor finishes with \`result\` or \`error\`. Closing the socket cancels the call. Both ends ping, and give up after three silent heartbeats.`;

function schemas() {
  const methods = Object.entries({ ...CALLS, ...STREAMS });
  const named = Object.fromEntries(
    methods.flatMap(([name, { params, result }]) => [
      [`${name}Params`, params],
      [`${name}Result`, result],
    ]),
  );
  const { $defs, properties } = z.toJSONSchema(
    z.object({ ...named, batchSchema, capabilitiesSchema, controlSchema, lineSchema }),
    { io: 'input' },
  );
  const byMethod = (table) =>
    Object.keys(table).map((name) => ({
      if: { properties: { method: { const: name } } },
      then: { properties: { params: ref(`${name}Params`) } },
    }));
  $defs.Batch.properties.calls.items.allOf = byMethod(CALLS);
  $defs.Control.properties.open.allOf = byMethod(STREAMS);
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
        summary: `Makes and cancels calls of ${Object.keys(CALLS).join(', ')}.`,
        description: CALLING,
        requestBody: { required: true, ...content('application/json', ref('Batch')) },
        responses: {
          200: { description: 'The answers, a line each.', ...content('application/x-ndjson', ref('Line')) },
          400: refusal('The body is not a batch. A call with bad params fails on its own, with an error line.'),
          403: refusal('The credential may not act for this owner.'),
          413: refusal('The body is longer than maxBodyBytes.'),
          ...COMMON,
        },
      },
    },
    [PATHS.streams]: {
      get: {
        operationId: 'streams',
        summary: `Opens a WebSocket for one call of ${Object.keys(STREAMS).join(', ')}.`,
        description: STREAMING,
        responses: {
          101: { description: 'The WebSocket is open.' },
          426: refusal('The request asked for no upgrade.'),
          503: refusal('The executor carries as many streams as it may.'),
          ...COMMON,
        },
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
