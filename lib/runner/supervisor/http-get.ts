import { once } from 'node:events';
import { type IncomingMessage, type OutgoingHttpHeaders, get } from 'node:http';
import type { Socket } from 'node:net';
import { messageOf } from '../../common/logger.js';

const KUBELET_VERSION = '1.34';
const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const BODY_BYTES = 10 * 1024;
const HEADER_BYTES = 1024 * 1024;
/** A status line and headers as Go reads them. Node refuses some, such as a name with a space or a repeated length. */
const HEAD_FOR_GO = /^HTTP\/\d\.\d +(\d{3})(?: .*)?\r?\n(?:[\w -]+:.*\r?\n)*\r?\n/;
const REFUSED_HEAD = ['HPE_INVALID_HEADER_TOKEN', 'HPE_INVALID_STATUS', 'HPE_UNEXPECTED_CONTENT_LENGTH'];

type Reply = Pick<IncomingMessage, 'statusCode' | 'headers'>;

/** The request of a probe or a hook. */
export interface HttpCall {
  url: URL;
  headers: { name: string; value: string }[];
  /** The product in the default `User-Agent`. */
  agent: string;
  /** A reply whose body breaks off counts all the same. */
  ignoresBody?: boolean;
  /** Connects to a port of the URL's host. */
  connect(port: number): Promise<Socket>;
  signal: AbortSignal;
}

/** Whether a TLS handshake failed because the server speaks plain text. */
export const isPlainAnswer = (error: unknown): boolean =>
  /wrong version number|packet length too long/.test(messageOf(error));

/** The pod's own headers replace the defaults, and an empty one removes its default. */
function headersOf({ headers, agent }: HttpCall, url: URL): OutgoingHttpHeaders {
  const own = new Map<string, string[]>();
  for (const { name, value } of headers) {
    const key = name.toLowerCase();
    // Node sends a header's characters as single bytes.
    own.set(key, [...(own.get(key) ?? []), Buffer.from(value).toString('latin1')]);
  }
  const defaults = { 'user-agent': `${agent}/${KUBELET_VERSION}`, accept: '*/*', connection: 'close' };
  const all: OutgoingHttpHeaders = { ...defaults, ...Object.fromEntries(own), host: own.get('host')?.[0] || url.host };
  for (const name of ['user-agent', 'accept']) if (own.get(name)?.[0] === '') delete all[name];
  return all;
}

/** As for the kubelet, a probe checks that the server answers and not who it is. */
async function secure(socket: Socket, { hostname }: URL): Promise<Socket> {
  const { connect } = await import('node:tls');
  const isAddress = /^(\[|[\d.]+$)/.test(hostname);
  return connect({ socket, rejectUnauthorized: false, ca: [], servername: isAddress ? undefined : hostname });
}

/** A server whose reply is cut off logs an error, so the start of the body is read as the kubelet reads it. */
async function skipBody(response: IncomingMessage): Promise<void> {
  let bytes = 0;
  for await (const chunk of response) {
    bytes += (chunk as Buffer).length;
    if (bytes >= BODY_BYTES) return;
  }
}

/** For `catch`: a reply that only Node's parser finds fault with must not get a healthy container killed. */
function asGoReadsIt(error: unknown): Reply {
  const { code = '', rawPacket } = error as { code?: string; rawPacket?: Buffer };
  const status = REFUSED_HEAD.includes(code) && HEAD_FOR_GO.exec(rawPacket?.toString('latin1') ?? '')?.[1];
  if (!status) throw error;
  return { statusCode: Number(status), headers: {} };
}

async function ask(call: HttpCall, url: URL): Promise<Reply> {
  const isSecure = url.protocol === 'https:';
  const socket = await call.connect(Number(url.port) || (isSecure ? 443 : 80));
  try {
    const connection = isSecure ? await secure(socket, url) : socket;
    const request = get({
      path: url.pathname + url.search,
      headers: headersOf(call, url),
      createConnection: () => connection,
      signal: call.signal,
      // Go's client also takes replies that bend the rules, such as lines that end without a carriage return.
      insecureHTTPParser: true,
      maxHeaderSize: HEADER_BYTES,
    });
    request.on('error', () => undefined);
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    await skipBody(response).catch((error: unknown) => {
      if (!call.ignoresBody || call.signal.aborted) throw error;
    });
    return response;
  } finally {
    socket.destroy();
  }
}

/** Gives the status of the reply, after redirects that stay on the same host. */
export async function httpGet(call: HttpCall): Promise<number> {
  let { url } = call;
  for (let requests = 0; requests < MAX_REDIRECTS; requests++) {
    const { statusCode = 0, headers } = await ask(call, url).catch(asGoReadsIt);
    if (!REDIRECTS.includes(statusCode) || headers.location === undefined) return statusCode;
    const next = new URL(headers.location, url);
    if (next.hostname !== url.hostname) return statusCode;
    url = next;
  }
  throw new Error(`stopped after ${MAX_REDIRECTS} redirects`);
}
