import { wholeSeconds } from '../../common/time.js';
import type { NodeUsage, Usage } from './usage.js';

const nano = (value: number): number => Math.round(value * 1e9);

function cpuAndMemory({ time, cpuSeconds, memoryBytes, cores }: Usage): object {
  return {
    cpu: { time: wholeSeconds(time), usageCoreNanoSeconds: nano(cpuSeconds), usageNanoCores: cores && nano(cores) },
    memory: { time: wholeSeconds(time), workingSetBytes: Math.round(memoryBytes) },
  };
}

/** The body of /stats/summary. */
export function summary(nodeName: string, { total, pods }: NodeUsage): object {
  return {
    node: { nodeName, ...(total && cpuAndMemory(total)) },
    pods: pods.map(
      ({
        pod: {
          metadata: { name, namespace, uid },
          status,
        },
        total,
        containers,
      }) => ({
        podRef: { name, namespace, uid },
        startTime: status?.startTime,
        containers: containers.map((container) => ({
          name: container.name,
          startTime: container.startedAt,
          ...cpuAndMemory(container),
        })),
        ...cpuAndMemory(total),
      }),
    ),
  };
}

const family = (name: string, type: string, help: string, samples: string[]): string =>
  `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n${samples.map((sample) => `${name}${sample}\n`).join('')}`;

function families(scope: string, rows: { labels: string; usage: Usage }[]): string {
  const samples = (value: (usage: Usage) => number): string[] =>
    rows.map(({ labels, usage }) => `${labels} ${value(usage)} ${usage.time}`);
  return (
    family(
      `${scope}_cpu_usage_seconds_total`,
      'counter',
      `CPU time used by the ${scope}.`,
      samples((usage) => usage.cpuSeconds),
    ) +
    family(
      `${scope}_memory_working_set_bytes`,
      'gauge',
      `Working set of the ${scope}.`,
      samples((usage) => Math.round(usage.memoryBytes)),
    )
  );
}

/**
 * The body of /metrics/resource. Written here because prom-client cannot give a sample the time at which it was
 * measured.
 */
export function resourceMetrics({ total, pods }: NodeUsage): string {
  // Kubernetes names need no escaping.
  const labelled = pods.map((usage) => ({
    ...usage,
    where: `namespace="${usage.pod.metadata.namespace}",pod="${usage.pod.metadata.name}"`,
  }));
  const containers = labelled.flatMap((pod) =>
    pod.containers.map((usage) => ({ labels: `{container="${usage.name}",${pod.where}}`, usage })),
  );
  const starts = containers.flatMap(({ labels, usage: { startedAt } }) =>
    startedAt ? `${labels} ${Date.parse(startedAt) / 1000}` : [],
  );
  return (
    families('container', containers) +
    family('container_start_time_seconds', 'gauge', 'When the container started, since the epoch.', starts) +
    families(
      'pod',
      labelled.map((pod) => ({ labels: `{${pod.where}}`, usage: pod.total })),
    ) +
    families('node', total ? [{ labels: '', usage: total }] : [])
  );
}
