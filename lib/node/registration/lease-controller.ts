import { z } from 'zod';
import { messageOf, silentLogger } from '../../common/logger.js';
import { parseOptions } from '../../common/options.js';
import { Alarm, backoffMs } from '../../common/time.js';
import type { Logger } from '../../provider/index.js';
import { hasStatus, isPassing, undefinedIfAbsent } from '../kube/api-error.js';
import type { Call, KubeClient } from '../kube/client.js';
import { type KubeObject, objectPath } from '../kube/objects.js';
import { LEASE_NAMESPACE } from '../kube/permissions.js';
import type { Election, Lease } from './election.js';
import { controllerShape, leaseSeconds, nodeSettingsShape } from './settings.js';

const LEASES = `/apis/coordination.k8s.io/v1/namespaces/${LEASE_NAMESPACE}/leases`;
const RENEWALS_PER_DURATION = 8;
/** The garbage collector may still delete the Lease of the old Node just after it was given to the new one. */
const WARY_RENEWALS = 3;
/** The interval of wary renewals, and of a standby's looks. */
const CLOSE_WATCH_MS = 1000;
/** A candidate that fails so often before it knows its role gives up. */
const TRIES_AT_START = 8;
const RELEASE_TIMEOUT_MS = 2000;

const schema = z.strictObject({ ...controllerShape, name: nodeSettingsShape.name, durationSeconds: leaseSeconds });

/** The settings of a `LeaseController`. */
export interface LeaseControllerOptions {
  client: KubeClient;
  /** The Node's name. */
  name: string;
  /** The Lease is renewed eight times in this span. Default 40. */
  durationSeconds?: number;
  /** Default: silence. */
  logger?: Logger;
  /** @internal Makes this process one candidate for the Lease among others. */
  election?: Election;
}

type Outcome = 'renewed' | 'standby' | 'nodeAbsent';

/** The API server accepts exactly six fractional digits. */
const microTime = (time: number): string => new Date(time).toISOString().replace('Z', '000Z');

const ownerOf = (lease: Lease | undefined): string | undefined => lease?.metadata?.ownerReferences?.[0]?.uid;

/**
 * Keeps a Node's Lease renewed and owned by that Node, and creates it again when it or the Node was deleted.
 * Its calls never wait behind the client's others.
 */
export class LeaseController {
  readonly #settings: z.output<typeof schema>;
  readonly #election: Election | undefined;
  readonly #logger: Logger;
  readonly #path: string;
  readonly #stopped = new AbortController();
  readonly #alarm = new Alarm();
  /** Those who wait for the next try to end. */
  readonly #waiters: (() => void)[] = [];
  #running: Promise<void> | undefined;
  #lease: Lease | undefined;
  #renewedAt: number | undefined;
  #waryRenewals = 0;

  constructor(input: LeaseControllerOptions) {
    const { election, ...options } = input;
    this.#settings = parseOptions(schema, options, 'LeaseController');
    this.#election = election;
    this.#logger = options.logger ?? silentLogger;
    this.#path = `${LEASES}/${this.#settings.name}`;
  }

  /** Resolves after the first try. It never gives up: while the Node is absent or the API server is away, it waits. */
  start(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#running = this.#run(resolve, reject);
    });
  }

  /** Stops renewing, and leaves the Lease to run out. */
  async stop(): Promise<void> {
    this.#stopped.abort();
    this.#alarm.ring();
    await this.#running;
    if (!this.#election?.term) return;
    await this.#release(this.#election.identity).catch((error: unknown) => {
      this.#logger.debug('cannot release the Lease', { error: messageOf(error) });
    });
  }

  /** @internal */
  ageSeconds(): number | undefined {
    return this.#renewedAt === undefined ? undefined : (Date.now() - this.#renewedAt) / 1000;
  }

  /** @internal Resolves once a renewal has been tried. */
  async renewNow(): Promise<void> {
    if (this.#stopped.signal.aborted) return;
    this.#alarm.ring();
    await new Promise<void>((resolve) => this.#waiters.push(resolve));
  }

  async #run(started: () => void, cannotStart: (error: unknown) => void): Promise<void> {
    const { signal } = this.#stopped;
    const intervalMs = (this.#settings.durationSeconds * 1000) / RENEWALS_PER_DURATION;
    const call: Call = { signal, priority: 'lease', timeoutMs: Math.max(intervalMs, 5000) };
    let failures = 0;
    while (!signal.aborted) {
      const began = Date.now();
      const waiters = this.#waiters.splice(0);
      let outcome: Outcome | undefined;
      try {
        outcome = await this.#renew(call);
      } catch (error) {
        // One failure is routine: it is how a change by someone else comes to light.
        const level = failures === 1 && !signal.aborted ? 'warn' : 'debug';
        this.#logger[level]('cannot renew the Lease', { error: messageOf(error) });
        if (failures + 1 >= TRIES_AT_START) cannotStart(error);
      }
      if (outcome || !this.#election) started();
      for (const resolve of waiters) resolve();
      failures = outcome === 'renewed' || outcome === 'standby' ? 0 : failures + 1;
      const watchesClosely = outcome === 'standby' || this.#waryRenewals > 0;
      const regularMs = watchesClosely ? Math.min(CLOSE_WATCH_MS, intervalMs) : intervalMs;
      const retryMs = backoffMs(failures, 50, Math.min(intervalMs, 3000));
      await this.#alarm.wait(failures > 0 ? retryMs : regularMs - (Date.now() - began));
    }
    started();
    for (const resolve of this.#waiters.splice(0)) resolve();
  }

  async #renew(call: Call): Promise<Outcome> {
    const { client, name, durationSeconds } = this.#settings;
    const election = this.#election;
    const known = this.#lease;
    this.#lease = undefined;
    const lease = known ?? (await client.get<Lease>(this.#path, call).catch(undefinedIfAbsent));
    if (election && !(await election.mayHold(lease))) {
      this.#renewedAt = undefined;
      return 'standby';
    }
    const uid = await this.#nodeUid(known, call);
    // A candidate needs the Lease before it may create the Node.
    if (uid === undefined && !election) return 'nodeAbsent';
    const now = Date.now();
    const renewed = {
      metadata: {
        ...lease?.metadata,
        name,
        managedFields: undefined,
        annotations: { ...lease?.metadata?.annotations, ...election?.annotations() },
        ownerReferences: uid === undefined ? undefined : [{ apiVersion: 'v1', kind: 'Node', name, uid }],
      },
      spec: {
        holderIdentity: election?.identity ?? name,
        leaseDurationSeconds: durationSeconds,
        renewTime: microTime(now),
      },
    };
    this.#lease = lease
      ? await client.replace<Lease>(this.#path, renewed, call)
      : await client.create<Lease>(LEASES, renewed, call);
    this.#renewedAt = now;
    election?.noteRenewal(now);
    const hasNewOwner = ownerOf(lease) !== undefined && ownerOf(lease) !== uid;
    this.#waryRenewals = hasNewOwner ? WARY_RENEWALS : Math.max(0, this.#waryRenewals - 1);
    return 'renewed';
  }

  /** Undefined while there is no Node. */
  async #nodeUid(known: Lease | undefined, call: Call): Promise<string | undefined> {
    const { client, name } = this.#settings;
    try {
      const node = await client.get<KubeObject>(objectPath('nodes', undefined, name), call);
      return node.metadata?.uid;
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      if (known && isPassing(error)) return ownerOf(known);
      throw error;
    }
  }

  /** Lets the next process act at once. The time of the last renewal stays, and with it the Node's health. */
  async #release(identity: string): Promise<void> {
    const { client } = this.#settings;
    const call: Call = { priority: 'lease', timeoutMs: RELEASE_TIMEOUT_MS };
    const lease = await client.get<Lease>(this.#path, call);
    if (lease.spec?.holderIdentity !== identity) return;
    await client.replace(this.#path, { ...lease, spec: { ...lease.spec, holderIdentity: undefined } }, call);
  }
}
