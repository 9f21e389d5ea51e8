import type { Agent, ClientRequest, IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import axios from 'axios';
import { readText } from '../../common/body.js';
import { messageOf } from '../../common/logger.js';

export interface HttpRequest {
  method: 'GET' | 'POST' | 'DELETE';
  url: string;
  headers: Record<string, string>;
  /** What a function gives is let go once it is sent, while a buffer is kept until the reply has ended. */
  body?: Buffer | (() => Buffer);
  signal?: AbortSignal;
}

const CERTIFICATE_FAULT = /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/;
const NEVER_CONNECTED = /^(ECONNREFUSED|ENOENT|ENOTFOUND|EAI_AGAIN|EACCES|)$/;

/** No reply came. It stands in for axios's error, which holds the request and so its secrets. */
export class Unreachable extends Error {
  /** Whether the request can have reached the peer. */
  readonly mayHaveArrived: boolean;
  /** Whether it met an idle connection that the peer had just closed. */
  readonly wasStale: boolean;

  constructor(peer: string, error: unknown) {
    const { cause = error, code = '', request } = error as { cause?: unknown; code?: string; request?: ClientRequest };
    const isCertificateFault = CERTIFICATE_FAULT.test(code);
    const advice = isCertificateFault ? ' (check caFile and the host name)' : '';
    super(`cannot reach ${peer}: ${messageOf(cause).trim()}${advice}`);
    this.mayHaveArrived = !isCertificateFault && !NEVER_CONNECTED.test(code);
    this.wasStale = /^(ECONNRESET|EPIPE)$/.test(code) && request?.reusedSocket === true;
  }
}

/** Without axios's shared defaults, which the host program may have changed. A redirect would carry secrets away. */
const client = new axios.Axios({
  adapter: 'http',
  responseType: 'stream',
  maxRedirects: 0,
  proxy: false,
  decompress: false,
  maxContentLength: -1,
  maxBodyLength: -1,
});

function contentOf(body: HttpRequest['body']): { data?: Buffer | Readable; length?: number } {
  if (typeof body !== 'function') return { data: body, length: body?.length };
  const bytes = body();
  const data = new Readable({ read: () => undefined });
  data.push(bytes);
  data.push(null);
  return { data, length: bytes.length };
}

/** Gives the reply whatever its status. The caller must read or destroy it. */
export async function send(
  agent: Agent,
  peer: string,
  { method, url, headers, body, signal }: HttpRequest,
): Promise<IncomingMessage> {
  const content = contentOf(body);
  try {
    const all = {
      'Accept-Encoding': 'identity',
      'User-Agent': 'podferry',
      'Content-Length': content.length,
      ...headers,
    };
    const { data } = await client.request<IncomingMessage>({
      method,
      url,
      headers: all,
      data: content.data,
      signal,
      httpAgent: agent,
      httpsAgent: agent,
    });
    return data.on('error', () => undefined);
  } catch (error) {
    signal?.throwIfAborted();
    throw new Unreachable(peer, error);
  }
}

/** A reply's whole body. */
export function readReply(reply: Readable, maxBytes: number, peer: string): Promise<string> {
  return readText(reply, maxBytes).catch((error: unknown) => {
    throw new Error(`cannot read the reply of ${peer}: ${messageOf(error)}`);
  });
}
