import { once } from 'node:events';
import { type IncomingHttpHeaders, connect } from 'node:http2';
import type { Socket } from 'node:net';

const STATUSES = ['UNKNOWN', 'SERVING', 'NOT_SERVING', 'SERVICE_UNKNOWN'];
const HEADER_BYTES = 5;
const KEPT_BYTES = 64;
/** How the status field of a HealthCheckResponse begins. The field is left out when it is UNKNOWN. */
const STATUS_TAG = 0x08;

const varint = (value: number): number[] => (value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >>> 7)]);

/** A HealthCheckRequest, whose one field is the service's name, in gRPC's framing. */
function request(service: string): Buffer {
  const name = Buffer.from(service);
  const message = Buffer.from([0x0a, ...varint(name.length), ...name]);
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32BE(message.length, 1);
  return Buffer.concat([header, message]);
}

/** Calls the standard health service, and gives why it is not serving, if it is not. */
export async function checkHealth(
  socket: Socket,
  authority: string,
  service: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  const session = connect(`http://${authority}`, { createConnection: () => socket }).on('error', () => undefined);
  try {
    const call = session.request({
      ':method': 'POST',
      ':path': '/grpc.health.v1.Health/Check',
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    const headers: IncomingHttpHeaders = {};
    let body = Buffer.alloc(0);
    for (const event of ['response', 'trailers'])
      call.on(event, (more: IncomingHttpHeaders) => Object.assign(headers, more));
    call.on('data', (chunk: Buffer) => {
      body = Buffer.concat([body, chunk]).subarray(0, KEPT_BYTES);
    });
    call.on('error', () => undefined).end(request(service));
    await once(call, 'close', { signal });
    if (headers['grpc-status'] !== '0')
      return `health rpc failed with status ${String(headers['grpc-status'] ?? 'unknown')}`;
    const [tag, value = 0] = body.subarray(HEADER_BYTES);
    const status = STATUSES[tag === STATUS_TAG ? value : 0];
    return status === 'SERVING' ? undefined : `service unhealthy (responded with "${status}")`;
  } finally {
    session.destroy();
    socket.destroy();
  }
}
