import type { Socket } from 'node:net';
import { messageOf } from '../../../common/logger.js';
import type { NodeRequest } from '../call.js';
import { HttpError } from '../../../common/http-error.js';
import { LIMITS } from '../limits.js';

const PROBE_MS = 1000;

/** The values of a header that may be repeated or comma-separated. */
export const listIn = (header: string | string[] | undefined): string[] =>
  [header ?? []]
    .flat()
    .flatMap((line) => line.split(','))
    .map((value) => value.trim())
    .filter(Boolean);

/** The kind of connection that the caller asks for. */
export function transportOf({ request, upgrading, signal }: NodeRequest): 'spdy' | 'websocket' {
  if (signal.aborted) throw new HttpError(503, messageOf(signal.reason));
  const wanted = upgrading ? request.headers.upgrade?.toLowerCase() : undefined;
  if (wanted === 'spdy/3.1') return 'spdy';
  if (wanted === 'websocket') return wanted;
  throw new HttpError(400, 'Upgrade request required: this route speaks SPDY/3.1 or WebSocket');
}

/** The caller's first offer that the node speaks. */
export function negotiate(offered: string[], spoken: string[]): string {
  const protocol = offered.find((offer) => spoken.includes(offer));
  if (protocol !== undefined) return protocol;
  const mismatch = `client supports [${offered.join(' ')}], server accepts [${spoken.join(' ')}]`;
  const message = `unable to upgrade: unable to negotiate protocol: ${mismatch}`;
  throw new HttpError(403, message, { 'X-Accepted-Stream-Protocol-Versions': spoken });
}

/**
 * What SPDY and WebSocket connections share: they cancel their call when the caller is gone, idle or talking nonsense.
 */
export abstract class UpgradedConnection {
  readonly protocol: string;
  protected readonly call: NodeRequest;
  protected readonly socket: Socket;
  #closing = false;

  constructor(call: NodeRequest, protocol: string) {
    this.call = call;
    this.protocol = protocol;
    this.socket = call.request.socket;
    this.socket
      .setNoDelay()
      .setTimeout(call.idleMs)
      .on('timeout', () => {
        if (this.#closing || call.signal.aborted) this.socket.destroy();
        else call.cancel(`the stream was idle for ${call.idleMs / 1000} s`);
        this.#linger();
      });
  }

  /** To be called once all is said. */
  close(): void {
    this.#closing = true;
    this.#linger();
  }

  /** Closes this connection, and nothing else. */
  drop(error: unknown): void {
    if (!this.socket.destroyed) this.call.logger.warn('Closed a stream connection', { error: messageOf(error) });
    this.call.cancel(messageOf(error));
    this.socket.destroy();
  }

  protected abstract ping(): void;

  /** Waits for a slow reader. Unread input hides a hang-up, which then only a write can reveal. */
  protected async holdUntil(room: Promise<void>): Promise<void> {
    const probe = setInterval(() => this.socket.writableLength === 0 && this.ping(), PROBE_MS);
    await room;
    clearInterval(probe);
  }

  #linger(): void {
    this.socket.setTimeout(LIMITS.lingerMs);
  }
}
