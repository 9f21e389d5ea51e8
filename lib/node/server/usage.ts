import { withDeadline } from '../../common/time.js';
import { type ContainerStats, hasCode, type Pod, type PodStats } from '../../provider/index.js';
import { containerStatus } from './call.js';
import type { NodeView } from './node-view.js';

/** What a container, a pod or all pods use. Times are in milliseconds. */
export interface Usage {
  time: number;
  cpuSeconds: number;
  memoryBytes: number;
  /** The rate between the last two measurements, so unknown at the first. */
  cores: number | undefined;
}

export interface ContainerUsage extends Usage {
  name: string;
  startedAt: string | undefined;
}

export interface PodUsage {
  pod: Pod;
  total: Usage;
  containers: ContainerUsage[];
}

/** Only what was measured. The node's use is that of its pods, so it has none while they have none. */
export interface NodeUsage {
  total: Usage | undefined;
  pods: PodUsage[];
}

/** metrics-server gives up after 10 s. */
const DEADLINE_MS = 9000;
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const isAmount = (value: number): boolean => Number.isFinite(value) && value >= 0;
const isMeasured = ({ time, cpuSeconds, memoryBytes }: ContainerStats): boolean =>
  [Date.parse(time), cpuSeconds, memoryBytes].every(isAmount);

function totalOf(parts: Usage[], cpuSeconds: number): Usage {
  const rates = parts.flatMap(({ cores }) => cores ?? []);
  return {
    time: parts.reduce((latest, { time }) => Math.max(latest, time), 0),
    cpuSeconds,
    memoryBytes: sum(parts.map(({ memoryBytes }) => memoryBytes)),
    cores: rates.length === parts.length ? sum(rates) : undefined,
  };
}

/** What is remembered of a pod between measurements. */
interface History {
  cpuSeconds: number;
  containers: Map<string, ContainerUsage>;
}

/** Asks the provider, and keeps what it takes for rates, and for totals that never fall when a container ends. */
export class UsageMeter {
  readonly #view: NodeView;
  readonly #signal: AbortSignal;
  readonly #histories = new Map<string, History>();
  #cpuSeconds = 0;
  #measuring: Promise<NodeUsage> | undefined;

  constructor(view: NodeView, signal: AbortSignal) {
    this.#view = view;
    this.#signal = signal;
  }

  /** Callers that overlap share one call to the provider. */
  measure(): Promise<NodeUsage> {
    this.#measuring ??= this.#ask()
      .then((stats) => this.#record(stats))
      .finally(() => {
        this.#measuring = undefined;
      });
    return this.#measuring;
  }

  async #ask(): Promise<PodStats[]> {
    try {
      return await withDeadline(
        DEADLINE_MS,
        this.#signal,
        async (signal) => (await this.#view.provider.stats?.(this.#view.context(signal))) ?? [],
      );
    } catch (error) {
      if (hasCode(error, 'NotSupported')) return [];
      throw error;
    }
  }

  #record(stats: PodStats[]): NodeUsage {
    const known = new Map(this.#view.pods().map((pod) => [pod.metadata.uid, pod]));
    for (const uid of this.#histories.keys()) if (!known.has(uid)) this.#histories.delete(uid);
    const pods = stats.flatMap(({ uid, containers: reported }): PodUsage[] => {
      const pod = known.get(uid);
      const measured = reported.filter(
        (container) => pod && isMeasured(container) && containerStatus(pod, container.name),
      );
      if (pod === undefined || measured.length === 0) return [];
      const history = this.#histories.get(uid) ?? { cpuSeconds: 0, containers: new Map() };
      this.#histories.set(uid, history);
      const containers = measured.map((container) => this.#advance(history, pod, container));
      return [{ pod, containers, total: totalOf(containers, history.cpuSeconds) }];
    });
    if (pods.length === 0) return { pods, total: undefined };
    const totals = pods.map(({ total }) => total);
    return { pods, total: totalOf(totals, this.#cpuSeconds) };
  }

  #advance(history: History, pod: Pod, { name, cpuSeconds, memoryBytes, ...stats }: ContainerStats): ContainerUsage {
    const startedAt = containerStatus(pod, name)?.state?.running?.startedAt;
    const time = Date.parse(stats.time);
    const last = history.containers.get(name);
    if (last && time <= last.time) return last;
    const before = last?.startedAt === startedAt ? last : undefined;
    const used = Math.max(0, cpuSeconds - (before?.cpuSeconds ?? 0));
    const usage = {
      name,
      startedAt,
      time,
      cpuSeconds,
      memoryBytes,
      cores: before && (used / (time - before.time)) * 1000,
    };
    history.containers.set(name, usage);
    history.cpuSeconds += used;
    this.#cpuSeconds += used;
    return usage;
  }
}
