import { allContainers } from './pods.js';
import { divideRoundingUp, quantityInNanos } from './quantity.js';
import type { Pod } from '../provider/index.js';

/** What a pod can be told of the place where it runs. */
export interface HostFacts {
  hostIP: string;
  /** The address, or the marker that stands for it. */
  podIP: string;
  allocatable: Record<string, string>;
}

const ESCAPES: Record<string, string> = {
  '"': '\\"',
  '\\': '\\\\',
  '\x07': '\\a',
  '\b': '\\b',
  '\f': '\\f',
  '\n': '\\n',
  '\r': '\\r',
  '\t': '\\t',
  '\v': '\\v',
};

const NEEDS_ESCAPE = /["\\]|[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu;

function escapeByCode(char: string): string {
  const code = char.codePointAt(0) ?? 0;
  const hex = (digits: number): string => code.toString(16).padStart(digits, '0');
  if (code < 0x80) return `\\x${hex(2)}`;
  return code < 0x10000 ? `\\u${hex(4)}` : `\\U${hex(8)}`;
}

/** Quotes as Go's %q does, which is not how JSON does. */
export function goQuote(text: string): string {
  const escaped = text.replace(NEEDS_ESCAPE, (char) => ESCAPES[char] ?? escapeByCode(char));
  return `"${escaped}"`;
}

const formatMap = (map: Record<string, string> = {}): string =>
  Object.keys(map)
    .sort()
    .map((key) => `${key}=${goQuote(map[key] ?? '')}`)
    .join('\n');

/** The value of a `fieldRef`. */
export function fieldValue({ metadata, spec }: Pod, fieldPath: string, placement: HostFacts): string {
  const [, mapName, key] = /^metadata\.(labels|annotations)(?:\['(.*)'\])?$/.exec(fieldPath) ?? [];
  if (mapName !== undefined) {
    const map = metadata[mapName as 'labels' | 'annotations'] ?? {};
    if (key === undefined) return formatMap(map);
    return Object.hasOwn(map, key) ? (map[key] ?? '') : '';
  }
  switch (fieldPath) {
    case 'metadata.name':
      return metadata.name;
    case 'metadata.namespace':
      return metadata.namespace;
    case 'metadata.uid':
      return metadata.uid;
    case 'spec.nodeName':
    case 'spec.host':
      return spec.nodeName ?? '';
    case 'spec.serviceAccountName':
      return spec.serviceAccountName ?? '';
    case 'status.hostIP':
    case 'status.hostIPs':
      return placement.hostIP;
    case 'status.podIP':
    case 'status.podIPs':
      return placement.podIP;
    default:
      throw new Error(`unsupported fieldPath: ${fieldPath}`);
  }
}

const firstNonZero = (...quantities: (string | undefined)[]): bigint =>
  quantities.map((quantity) => quantityInNanos(quantity ?? '0')).find((nanos) => nanos > 0n) ?? 0n;

/** The value of a `resourceFieldRef`: the amount over the divisor, rounded up. */
export function resourceValue(
  pod: Pod,
  ref: { containerName?: string; resource: string; divisor?: string },
  placement: HostFacts,
): string {
  const container = allContainers(pod).find(({ name }) => name === ref.containerName);
  if (!container) throw new Error(`container ${ref.containerName} not found`);
  const [, bound, resource = ''] = /^(limits|requests)\.(.+)$/.exec(ref.resource) ?? [];
  const own = container.resources?.[bound as 'limits' | 'requests']?.[resource];
  const hasFallback = bound === 'limits' && !resource.startsWith('hugepages-');
  const amount = hasFallback
    ? firstNonZero(own, pod.spec.resources?.limits?.[resource], placement.allocatable[resource])
    : firstNonZero(own);
  return String(divideRoundingUp(amount, firstNonZero(ref.divisor, '1')));
}
