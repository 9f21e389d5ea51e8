import type { IncomingMessage, ServerResponse } from 'node:http';
import { BodyTooLong, readText } from '../../common/body.js';
import { HttpError } from '../../common/http-error.js';
import type { Owner } from '../../provider/index.js';
import { parseJson } from '../input.js';

/** The owner that a caller's credential confines it to. A part that is left out may be anything. */
export type Caller = Partial<Owner>;

/** An authenticated request. */
export interface Visit {
  caller: Caller;
  response: ServerResponse;
  /** Aborts when the caller leaves before the reply has ended. */
  signal: AbortSignal;
  body(): Promise<string>;
  json(): Promise<unknown>;
}

/** Handlers by method and path, such as `GET /status`. */
export type Routes = Record<string, (visit: Visit) => Promise<void>>;

export function requireOwner(caller: Caller, { node, cluster }: Owner): void {
  if ((caller.node ?? node) !== node || (caller.cluster ?? cluster) !== cluster) {
    throw new HttpError(
      403,
      `this credential may not act for node ${node} of cluster ${cluster}: see the executor's "clients"`,
    );
  }
}

export function replyJson(response: ServerResponse, value: unknown): void {
  response.setHeader('Content-Type', 'application/json').end(JSON.stringify(value));
}

export function tooLarge(maxBytes: number): HttpError {
  return new HttpError(413, `a request may hold at most ${maxBytes} bytes: see the executor's "maxBodyBytes"`);
}

async function readBody(request: IncomingMessage, response: ServerResponse, maxBytes: number): Promise<string> {
  if (request.headers.expect) response.writeContinue();
  try {
    // The request must outlive a refusal, or its sender would never see that.
    return await readText(request.iterator({ destroyOnReturn: false }), maxBytes);
  } catch (error) {
    request.resume();
    throw error instanceof BodyTooLong ? tooLarge(maxBytes) : new HttpError(400, 'the request was cut short');
  }
}

export function visitOf(request: IncomingMessage, response: ServerResponse, caller: Caller, maxBytes: number): Visit {
  const left = new AbortController();
  response.once('close', () => response.writableEnded || left.abort(new Error('the caller has gone')));
  const body = (): Promise<string> => readBody(request, response, maxBytes);
  return { caller, response, signal: left.signal, body, json: async () => parseJson(await body(), 'the request') };
}
