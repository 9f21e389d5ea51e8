import { EventEmitter, once } from 'node:events';
import type { V1Lease } from '@kubernetes/client-node';
import type { Logger, Wire } from '../../provider/index.js';
import type { Presence } from './presence.js';

export type Lease = Wire<V1Lease>;

const OWN_BACKEND = 'podferry/backend';
const AWAITED_BACKENDS = 'podferry/awaited-backends';

// Shares of a Lease's duration. The holder stops acting well before another process may begin.
const ACTS_FOR = 3 / 8;
const TAKEN_AFTER = 1 / 2;
/** Only an age that no drift of clocks explains is read off the Lease. A lesser one is timed here. */
const LONG_DEAD_AFTER = 2;

/** What the holder of the Lease tells standbys. */
export interface BackendClaim {
  /** The backend that it hands pods to, once that has been seen to hold one. */
  own: string | undefined;
  /** The backends that hold the node's pods, if its own holds none. A standby with one of these takes over. */
  awaited: string[];
}

/** A holder that did not stop cleanly. It may have handed pods over without recording that. */
export interface Predecessor {
  backend: string;
  /** It has not acted since this time. */
  actedUntil: number;
}

export interface ElectionOptions {
  presence: Presence;
  durationSeconds: number;
  logger: Logger;
  claim(): BackendClaim;
  /** Asks this process's provider for its backend. Undefined if it cannot tell. */
  readBackend(): Promise<string | undefined>;
}

interface Rival {
  holder: string;
  renewTime: string;
  /** When this process may take the Lease, unless it is renewed. */
  lapsesAt: number;
}

/**
 * Decides whether this process is the one that acts for the node. It goes by the Node's own Lease, since a node
 * identity may write no other.
 */
export class Election {
  readonly #options: ElectionOptions;
  readonly #renewals = new EventEmitter().setMaxListeners(0);
  #term: AbortController | undefined;
  #actsUntil = 0;
  #rival: Rival | undefined;
  #announced: string | undefined;
  #comparedBackend: string | undefined;
  /** Of the present term. */
  predecessor: Predecessor | undefined;

  constructor(options: ElectionOptions) {
    this.#options = options;
  }

  get identity(): string {
    return this.#options.presence.identity;
  }

  /** Present while this process holds the Lease. It aborts when another is found to have taken it. */
  get term(): AbortSignal | undefined {
    return this.#term?.signal;
  }

  /** Waits until no other process can be acting, and gives the term. One that was frozen or cut off waits here. */
  async whenHeld(signal: AbortSignal): Promise<AbortSignal> {
    while (!this.#term || Date.now() >= this.#actsUntil) await once(this.#renewals, 'renewed', { signal });
    return this.#term.signal;
  }

  /** Whether this process may write itself into the Lease as it now stands. */
  async mayHold(lease: Lease | undefined): Promise<boolean> {
    // A Lease goes with its Node, and a holder that lives makes it again.
    if (!lease) return !this.#rival || Date.now() >= this.#rival.lapsesAt;
    const { holderIdentity: holder, renewTime, leaseDurationSeconds } = lease.spec ?? {};
    if (holder === this.identity) return true;
    this.#endTerm();
    this.predecessor = undefined;
    if (!holder || !renewTime) return true;
    const durationMs = (leaseDurationSeconds ?? this.#options.durationSeconds) * 1000;
    const backend = lease.metadata?.annotations?.[OWN_BACKEND];
    const actedUntil = Math.min(Date.now(), Date.parse(renewTime) + durationMs * ACTS_FOR);
    if (backend !== undefined) this.predecessor = { backend, actedUntil };
    if (!this.#rival && Date.now() - Date.parse(renewTime) > durationMs * LONG_DEAD_AFTER) return true;
    if (this.#rival?.holder !== holder || this.#rival.renewTime !== renewTime) {
      this.#rival = { holder, renewTime, lapsesAt: Date.now() + durationMs * TAKEN_AFTER };
    }
    if (Date.now() >= this.#rival.lapsesAt || (await this.#options.presence.hasEnded(holder))) return true;
    if (await this.#isAwaited(lease)) return true;
    this.#announceStandby(holder);
    return false;
  }

  /** The annotations to write with a renewal. */
  annotations(): Record<string, string | undefined> {
    const { own, awaited } = this.#options.claim();
    return { [OWN_BACKEND]: own, [AWAITED_BACKENDS]: awaited.length > 0 ? awaited.join('\n') : undefined };
  }

  /** The API server accepted a renewal that was sent at that time. */
  noteRenewal(sentAt: number): void {
    if (this.#announced !== undefined) this.#options.logger.info('this process now acts for the node');
    this.#rival = undefined;
    this.#announced = undefined;
    this.#comparedBackend = undefined;
    this.#actsUntil = sentAt + this.#options.durationSeconds * 1000 * ACTS_FOR;
    this.#term ??= new AbortController();
    this.#renewals.emit('renewed');
  }

  #endTerm(): void {
    if (!this.#term) return;
    this.#options.logger.warn('another process has taken the Lease, so this one stops acting for the node');
    this.#term.abort();
    this.#term = undefined;
  }

  #announceStandby(holder: string): void {
    if (holder === this.#announced) return;
    this.#announced = holder;
    this.#options.logger.warn('another process acts for this node, so this one is a standby and writes nothing', {
      holder,
    });
  }

  /** Compares this process's backend with the holder's, and names a clash once. */
  async #isAwaited({ metadata }: Lease): Promise<boolean> {
    const theirs = metadata?.annotations?.[OWN_BACKEND];
    const awaited = metadata?.annotations?.[AWAITED_BACKENDS]?.split('\n');
    if (!awaited && theirs === this.#comparedBackend) return false;
    const ours = await this.#options.readBackend();
    if (ours === undefined) return false;
    if (awaited?.includes(ours)) return true;
    if (theirs !== undefined && theirs !== ours && theirs !== this.#comparedBackend) {
      this.#options.logger.warn(
        'two processes with different backends clash over this node name; unless that is meant, rename one',
        { backend: ours, holdersBackend: theirs },
      );
    }
    this.#comparedBackend = theirs;
    return false;
  }
}
