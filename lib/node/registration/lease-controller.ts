import type { V1Lease } from '@kubernetes/client-node';
import { z } from 'zod';
import { messageOf, silentLogger } from '../../common/logger.js';
import { parseOptions } from '../../common/options.js';
import { Alarm, backoffMs } from '../../common/time.js';
import { hasStatus, isPassing, undefinedIfAbsent } from '../kube/api-error.js';
import type { Call, KubeClient } from '../kube/client.js';
import { type KubeObject, objectPath } from '../kube/objects.js';
import { LEASE_NAMESPACE } from '../kube/permissions.js';
import type { Logger, Wire } from '../../provider/index.js';
import { nodeSettingsShape } from './settings.js';

type Lease = Wire<V1Lease>;

const LEASES = `/apis/coordination.k8s.io/v1/namespaces/${LEASE_NAMESPACE}/leases`;
const RENEWALS_PER_DURATION = 4;
/** The garbage collector may still delete the Lease of the old Node just after it was given to the new one. */
const WARY_RENEWALS = 3;

const schema = z.object({ name: nodeSettingsShape.name, durationSeconds: z.number().int().min(1).default(40) });

/** The settings of a `LeaseController`. */
export interface LeaseControllerOptions {
  client: KubeClient;
  /** The Node's name. */
  name: string;
  /** The Lease is renewed four times in this span. Default 40. */
  durationSeconds?: number;
  /** Default: silence. */
  logger?: Logger;
}

/** The API server accepts exactly six fractional digits. */
const microTime = (time: number): string => new Date(time).toISOString().replace('Z', '000Z');

/**
 * Keeps a Node's Lease renewed and owned by that Node, and creates it again when it or the Node was deleted.
 * Its calls never wait behind the client's others.
 */
export class LeaseController {
  readonly #options: LeaseControllerOptions;
  readonly #settings: z.output<typeof schema>;
  readonly #stopped = new AbortController();
  readonly #alarm = new Alarm();
  #running: Promise<void> | undefined;
  #lease: Lease | undefined;
  #renewedAt: number | undefined;
  #wary = 0;

  constructor(options: LeaseControllerOptions) {
    this.#options = options;
    this.#settings = parseOptions(schema, options, 'LeaseController');
  }

  /** Resolves after the first try. It never gives up: while the Node is absent or the API server is away, it waits. */
  start(): Promise<void> {
    return new Promise((tried) => {
      this.#running = this.#run(tried);
    });
  }

  /** Stops renewing, and leaves the Lease to run out. */
  async stop(): Promise<void> {
    this.#stopped.abort();
    this.#alarm.ring();
    await this.#running;
  }

  /** @internal */
  ageSeconds(): number | undefined {
    return this.#renewedAt === undefined ? undefined : (Date.now() - this.#renewedAt) / 1000;
  }

  /** @internal */
  renewNow(): void {
    this.#alarm.ring();
  }

  async #run(tried: () => void): Promise<void> {
    const { logger = silentLogger } = this.#options;
    const intervalMs = (this.#settings.durationSeconds * 1000) / RENEWALS_PER_DURATION;
    const call = {
      signal: this.#stopped.signal,
      priority: 'lease',
      timeoutMs: Math.max(intervalMs / 2, 5000),
    } as const;
    for (let failures = 0; !call.signal.aborted;) {
      const began = Date.now();
      try {
        failures = (await this.#renew(call)) ? 0 : failures + 1;
      } catch (error) {
        failures += 1;
        // One failure is routine: it is how a change by someone else comes to light.
        if (!call.signal.aborted)
          logger[failures === 2 ? 'warn' : 'debug']('cannot renew the Lease', { error: messageOf(error) });
      }
      tried();
      const regularMs = (this.#wary > 0 ? Math.min(1000, intervalMs) : intervalMs) - (Date.now() - began);
      await this.#alarm.wait(failures > 0 ? backoffMs(failures, 50, Math.min(intervalMs, 3000)) : regularMs);
    }
    tried();
  }

  /** False while there is no Node to own the Lease. */
  async #renew(call: Call): Promise<boolean> {
    const { client } = this.#options;
    const { name, durationSeconds } = this.#settings;
    const known = this.#lease;
    this.#lease = undefined;
    const uid = await client.get<KubeObject>(objectPath('nodes', undefined, name), call).then(
      (node) => node.metadata?.uid,
      (error: unknown) => {
        if (hasStatus(error, 404)) return undefined;
        if (known && isPassing(error)) return known.metadata?.ownerReferences?.[0]?.uid;
        throw error;
      },
    );
    if (uid === undefined) return false;
    const lease = known ?? (await client.get<Lease>(`${LEASES}/${name}`, call).catch(undefinedIfAbsent));
    const isHandedOn = lease !== undefined && lease.metadata?.ownerReferences?.[0]?.uid !== uid;
    const now = Date.now();
    const renewed = {
      metadata: {
        ...lease?.metadata,
        name,
        managedFields: undefined,
        ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name, uid }],
      },
      spec: { holderIdentity: name, leaseDurationSeconds: durationSeconds, renewTime: microTime(now) },
    };
    this.#lease = lease
      ? await client.replace<Lease>(`${LEASES}/${name}`, renewed, call)
      : await client.create<Lease>(LEASES, renewed, call);
    this.#renewedAt = now;
    this.#wary = isHandedOn ? WARY_RENEWALS : Math.max(0, this.#wary - 1);
    return true;
  }
}
