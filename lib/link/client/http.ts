import type { Agent, ClientRequest, IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import axios from 'axios';
import { messageOf } from '../../common/logger.js';

export interface HttpRequest {
  method: 'GET' | 'POST' | 'DELETE';
  url: string;
  headers: Record<string, string>;
  body?: Buffer;
  signal?: AbortSignal;
}

/** No reply came. It stands in for axios's error, which holds the request and so its secrets. */
export class Unreachable extends Error {
  /** Whether the request can have reached the peer. */
  readonly mayHaveArrived: boolean;
  /** Whether it met an idle connection that the peer had just closed. */
  readonly wasStale: boolean;

  constructor(peer: string, error: unknown) {
    const { cause = error, code = '', request } = error as { cause?: unknown; code?: string; request?: ClientRequest };
    super(
      `cannot reach ${peer}: ${messageOf(cause).trim()}${/CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(code) ? ' (check caFile and the host name)' : ''}`,
    );
    this.mayHaveArrived = !/^(ECONNREFUSED|ENOENT|ENOTFOUND|EAI_AGAIN|EACCES|)$|CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(
      code,
    );
    this.wasStale = /^(ECONNRESET|EPIPE)$/.test(code) && request?.reusedSocket === true;
  }
}

/** Made without axios's shared defaults, which the host program may have changed. A redirect would carry secrets elsewhere. */
const client = new axios.Axios({
  adapter: 'http',
  responseType: 'stream',
  maxRedirects: 0,
  proxy: false,
  decompress: false,
  maxContentLength: -1,
  maxBodyLength: -1,
});

/** Gives the reply whatever its status. The caller must read or destroy it. */
export async function send(
  agent: Agent,
  peer: string,
  { method, url, headers, body, signal }: HttpRequest,
): Promise<IncomingMessage> {
  try {
    const all = { 'Accept-Encoding': 'identity', 'User-Agent': 'podferry', ...headers };
    const { data } = await client.request<IncomingMessage>({
      method,
      url,
      headers: all,
      data: body,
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
export async function readText(reply: Readable, maxBytes: number, peer: string): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of reply as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > maxBytes) throw new Error(`it is longer than ${maxBytes} bytes`);
    }
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- axios's errors hold the request.
    throw new Error(`cannot read the reply of ${peer}: ${messageOf(error)}`);
  }
  return Buffer.concat(chunks).toString();
}
