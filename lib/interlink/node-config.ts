import { z } from 'zod';
import { parseOptions } from '../common/options.js';
import { isQuantity } from '../pod-spec/quantity.js';
import type { InterlinkOptions } from './client/options.js';

/** Go reads a bare number as text, and an empty value as not set. */
const text = z
  .union([z.string(), z.number(), z.boolean()])
  .nullish()
  .transform((value) => String(value ?? '') || undefined);
const flag = z.boolean().nullish();
const quantity = text.refine(
  (value) => value === undefined || isQuantity(value),
  'expected a quantity such as 2, 500m or 20Gi',
);
const port = text.refine((value) => value === undefined || /^\d{1,5}$/.test(value), 'expected a port number');
const list = <T extends z.ZodType>(item: T): z.ZodOptional<z.ZodNullable<z.ZodArray<T>>> => z.array(item).nullish();

/** The keys that have an effect. */
const fileSchema = z.object({
  InterlinkURL: z.string().regex(/^(https?:\/\/.|unix:\/\/\/)/, 'expected http://host, https://host or unix:///path'),
  InterlinkPort: port,
  VKTokenFile: text,
  HTTP: z.object({ Insecure: flag, CaCert: text }).nullish(),
  TLS: z.object({ Enabled: flag, CertFile: text, KeyFile: text, CACertFile: text }).nullish(),
  KubernetesApiAddr: text,
  KubernetesApiPort: port,
  KubernetesApiCaCrt: text,
  JobScriptBuilderURL: text,
  Resources: z
    .object({
      CPU: quantity,
      Memory: quantity,
      Pods: quantity,
      Accelerators: list(
        z.object({
          ResourceType: z.string(),
          Model: text,
          Available: text.refine((value = '0') => /^\d+$/.test(value), 'expected a count'),
        }),
      ),
    })
    .nullish(),
  NodeLabels: list(z.string().regex(/^[^=]+=/, 'expected key=value')),
  NodeTaints: list(z.object({ Key: z.string().min(1), Value: text, Effect: text })),
  KubeletCertFile: text,
  KubeletKeyFile: text,
  DisableCSR: flag,
  VerboseLogging: flag,
  ErrorsOnlyLogging: flag,
});

type File = z.output<typeof fileSchema>;
type Env = Record<string, string | undefined>;

const LABELS = {
  'kubernetes.io/role': 'agent',
  'kubernetes.io/os': 'virtual-kubelet',
  'virtual-node.interlink/type': 'virtual-kubelet',
  'node.kubernetes.io/exclude-from-external-load-balancers': 'true',
  'alpha.service-controller.kubernetes.io/exclude-balancer': 'true',
};
const MODEL_LABELS = new Map([
  ['nvidia.com/gpu', 'nvidia-gpu-type'],
  ['xilinx.com/fpga', 'xilinx-fpga-type'],
  ['intel.com/fpga', 'intel-fpga-type'],
]);
const TAINT = { key: 'virtual-node.interlink/no-schedule', value: 'true', effect: 'NoSchedule' };

const REASONS = new Map([
  [
    'DisableProjectedVolumes',
    'pods get their projected volumes and tokens; set automountServiceAccountToken: false to withhold a token',
  ],
  ['SkipDownwardAPIResolution', 'env is always resolved as a kubelet resolves it'],
  ['KubeletCSRSignerName', 'certificates are requested from kubernetes.io/kubelet-serving'],
  ['Network', 'podferry makes no tunnels or meshes'],
  ['PodCIDR', 'podferry assigns no pod addresses'],
]);

/** The sections of podferry's configuration that an interLink node's stands for. */
export interface ConvertedConfig {
  provider: { module: 'interlink'; options: InterlinkOptions };
  node: Record<string, unknown>;
  log: { level: 'debug' | 'info' | 'error' };
  /** One for each key that has no effect. */
  warnings: string[];
}

const isHttps = (file: File): boolean => file.InterlinkURL.startsWith('https://');

function tlsOf({ TLS, HTTP }: File): InterlinkOptions['tls'] {
  if (TLS?.Enabled) return { caFile: TLS.CACertFile, certFile: TLS.CertFile, keyFile: TLS.KeyFile };
  return { caFile: HTTP?.CaCert, insecureSkipVerify: HTTP?.Insecure ?? undefined };
}

function providerOf(file: File): InterlinkOptions {
  const { InterlinkURL: address, InterlinkPort: port, Resources: resources } = file;
  const capacity: Record<string, string> = {
    cpu: resources?.CPU ?? '100',
    memory: resources?.Memory ?? '3000G',
    pods: resources?.Pods ?? '10000',
  };
  for (const { ResourceType, Available = '0' } of resources?.Accelerators ?? []) {
    capacity[ResourceType] = String(Number(capacity[ResourceType] ?? 0) + Number(Available));
  }
  return {
    url: port && !address.startsWith('unix:') ? `${address}:${port}` : address,
    tokenFile: file.VKTokenFile,
    tls: isHttps(file) ? tlsOf(file) : undefined,
    jobScriptUrl: file.JobScriptBuilderURL,
    capacity,
  };
}

function labelsOf({ NodeLabels, Resources }: File): Record<string, string> {
  const labels: Record<string, string> = { ...LABELS };
  for (const { ResourceType, Model } of Resources?.Accelerators ?? []) {
    const key = MODEL_LABELS.get(ResourceType);
    if (key && Model) labels[key] = Model;
  }
  for (const [key = '', ...value] of NodeLabels?.map((label) => label.split('=')) ?? [])
    labels[key.trim()] = value.join('=').trim();
  return labels;
}

function nodeOf(file: File, env: Env): ConvertedConfig['node'] {
  const { KubernetesApiAddr: host, KubernetesApiPort: port, KubeletCertFile: certFile, KubeletKeyFile: keyFile } = file;
  const taints = file.NodeTaints?.map(({ Key, Value, Effect = '' }) => ({
    key: Key,
    value: Value,
    effect: ['PreferNoSchedule', 'NoExecute'].includes(Effect) ? Effect : 'NoSchedule',
  }));
  const certificate = certFile && keyFile ? { certFile, keyFile } : { requestCertificate: !file.DisableCSR };
  return {
    name: env.NODENAME || undefined,
    labels: labelsOf(file),
    taints: [TAINT, ...(taints?.filter(({ key, effect }) => key !== TAINT.key || effect !== TAINT.effect) ?? [])],
    runOwnerlessPodsOnce: true,
    podApiServer: host && port ? { host, port: Number(port), ca: file.KubernetesApiCaCrt } : undefined,
    server: { host: env.KUBELET_URL || undefined, port: Number(env.KUBELET_PORT || 5820), ...certificate },
  };
}

/** The paths of the keys of `given` that parsing dropped, down to each value. */
function droppedKeys(given: unknown, kept: unknown, path: string[] = []): string[] {
  if (typeof given !== 'object' || given === null) return [];
  return Object.entries(given).flatMap(([key, value]: [string, unknown]) => {
    const isKept = typeof kept === 'object' && kept !== null && Object.hasOwn(kept, key);
    const inner = droppedKeys(value, isKept ? (kept as Record<string, unknown>)[key] : undefined, [...path, key]);
    return isKept || inner.length > 0 ? inner : [[...path, key].join('.')];
  });
}

/** Keys that are understood, but that the rest of the file leaves without effect. */
function idleKeys(file: File): [key: string, reason: string][] {
  const setIn = (section: object, prefix = ''): string[] =>
    Object.entries(section)
      .filter(([, value]) => value)
      .map(([key]) => prefix + key);
  const because = (reason: string, keys: string[]): [string, string][] => keys.map((key) => [key, reason]);
  const { KubernetesApiAddr, KubernetesApiPort, KubernetesApiCaCrt, KubeletCertFile, KubeletKeyFile } = file;
  const [tls, http] = [setIn(file.TLS ?? {}, 'TLS.'), setIn(file.HTTP ?? {}, 'HTTP.')];
  return [
    ...(isHttps(file)
      ? because(`TLS.Enabled is ${Boolean(file.TLS?.Enabled)}`, file.TLS?.Enabled ? http : tls)
      : because('the URL is not https', [...tls, ...http])),
    ...because(
      'it needs both KubernetesApiAddr and KubernetesApiPort',
      KubernetesApiAddr && KubernetesApiPort ? [] : setIn({ KubernetesApiAddr, KubernetesApiPort, KubernetesApiCaCrt }),
    ),
    ...because(
      'it needs both the certificate and the key',
      KubeletCertFile && KubeletKeyFile ? [] : setIn({ KubeletCertFile, KubeletKeyFile }),
    ),
  ];
}

/**
 * Translates the parsed YAML of an interLink node's configuration file, and that node's environment. `source` names the
 * file in messages.
 */
export function fromInterlinkNodeConfig(yaml: unknown, env: Env, source: string): ConvertedConfig {
  const file = parseOptions(fileSchema, yaml, source);
  const dropped = droppedKeys(yaml, file).map((key) => [key, REASONS.get(key.split('.')[0] ?? '')]);
  const quiet = file.ErrorsOnlyLogging ? 'error' : 'info';
  const sections = { provider: { module: 'interlink', options: providerOf(file) }, node: nodeOf(file, env) };
  return {
    // Through JSON, so that no key is left undefined to hide another source's value.
    ...(JSON.parse(JSON.stringify(sections)) as Pick<ConvertedConfig, 'provider' | 'node'>),
    log: { level: file.VerboseLogging ? 'debug' : quiet },
    warnings: [...dropped, ...idleKeys(file)].map(
      ([key, reason]) => `${source}: ${key} has no effect${reason ? `: ${reason}` : ''}`,
    ),
  };
}
