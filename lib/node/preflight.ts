import type { z } from 'zod';
import { OptionsError } from '../common/options.js';
import { retry } from '../common/retry.js';
import { readSetting } from '../common/setting-file.js';
import { claimPermissions } from './claims/permissions.js';
import { ApiError, hasStatus, isPassing, undefinedIfAbsent } from './kube/api-error.js';
import type { KubeClient } from './kube/client.js';
import { objectPath } from './kube/objects.js';
import {
  describePermission,
  hasNodeIdentity,
  missingPermissions,
  neededPermissions,
  type Permission,
} from './kube/permissions.js';
import { type Node, refuseRealKubelet } from './registration/node-object.js';
import type { Service } from './resolve/services.js';
import type { nodeOptionsSchema } from './virtual-node-options.js';

/** A node's settings, as a configuration file gives them. */
export type NodeFileSettings = z.output<typeof nodeOptionsSchema>;
type CheckedSettings = Omit<NodeFileSettings, 'kubeconfig'>;

const RETRY = { retries: 5, firstMs: 300, maxMs: 4000 };

/** Without these no pod can run. Without the others only some pods wait, each showing why. */
const VITAL_RESOURCES = ['nodes', 'nodes/status', 'leases', 'pods', 'pods/status'];

/** What a node must learn before it registers. */
export interface Preflight {
  clusterId: string;
  /** How pods reach the API server. */
  apiService: Service;
  podCa: string | undefined;
  /** Names the permissions that are missing, if any are. */
  shortfall: string | undefined;
}

function readPodCa({ podApiServer }: CheckedSettings): string | undefined {
  const { ca, caFile } = podApiServer ?? {};
  const key = caFile === undefined ? 'podApiServer.ca' : 'podApiServer.caFile';
  const pem = caFile === undefined ? ca : readSetting(key, caFile);
  if (pem === undefined) return undefined;
  if (pem.includes('-----BEGIN CERTIFICATE-----') && !pem.includes('PRIVATE KEY-----')) return pem;
  throw new OptionsError(`${key}: expected PEM certificates and no key, since every pod gets a copy`);
}

const isKubernetesService = ({ name, resource }: Permission): boolean =>
  name === 'kubernetes' && resource === 'services';

const isVital = (permission: Permission): boolean =>
  VITAL_RESOURCES.includes(permission.resource) || isKubernetesService(permission);

const needsKubernetesService = ({ clusterId, podApiServer }: CheckedSettings): boolean => !clusterId || !podApiServer;

async function checkRights(
  client: KubeClient,
  settings: CheckedSettings,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name, namespaces, server } = settings;
  if (await hasNodeIdentity(client, signal)) {
    if (!settings.injectAwsIdentity) return undefined;
    throw new OptionsError(
      "injectAwsIdentity cannot work under a system:node identity, which may request only the tokens that a pod's " +
        'spec lists: turn it off, or run the node as a ServiceAccount',
    );
  }
  const used = neededPermissions({ name, namespaces, requestsCertificate: server.requestCertificate });
  const needed = used.filter((permission) => needsKubernetesService(settings) || !isKubernetesService(permission));
  if (settings.provisionVolumes) needed.push(...claimPermissions(namespaces));
  const missing = await missingPermissions(client, needed, signal);
  if (missing.length === 0) return undefined;
  const rules = missing.map((permission) => `- ${describePermission(permission)}`);
  const shortfall = ['the node lacks permissions; add these RBAC rules:', ...rules].join('\n');
  if (missing.some(isVital)) throw new Error(shortfall);
  return shortfall;
}

async function check(client: KubeClient, settings: CheckedSettings, signal: AbortSignal): Promise<Preflight> {
  const { name, clusterId, podApiServer } = settings;
  const podCa = readPodCa(settings);
  const shortfall = await checkRights(client, settings, signal);
  // The Lease of a real kubelet must not be touched either.
  const node = await client.get<Node>(objectPath('nodes', undefined, name), { signal }).catch(undefinedIfAbsent);
  refuseRealKubelet(node);
  const service = needsKubernetesService(settings)
    ? await client.get<Service>(objectPath('services', 'default', 'kubernetes'), { signal })
    : {};
  const spec = podApiServer
    ? { clusterIP: podApiServer.host, ports: [{ name: 'https', port: podApiServer.port }] }
    : service.spec;
  return {
    clusterId: clusterId ?? service.metadata?.uid ?? '',
    apiService: { metadata: { name: 'kubernetes' }, spec },
    podCa,
    shortfall,
  };
}

function mayPass(error: unknown): boolean {
  if (error instanceof ApiError) return isPassing(error);
  const code = (error as { cause?: NodeJS.ErrnoException }).cause?.code ?? '';
  return !(error instanceof OptionsError) && /^E(?!RR_)[A-Z_]+$/.test(code);
}

/**
 * Checks the credentials, the permissions and the settings that need the cluster. It rides out an API server that is
 * away for a few seconds.
 */
export async function preflight(
  client: KubeClient,
  settings: CheckedSettings,
  signal: AbortSignal,
): Promise<Preflight> {
  try {
    return await retry(() => check(client, settings, signal), { ...RETRY, signal, shouldRetry: mayPass });
  } catch (error) {
    if (!hasStatus(error, 401)) throw error;
    const advice = 'check that those of the kubeconfig or service account are valid';
    throw new Error(`the API server refused the node's credentials: ${advice}`, { cause: error });
  }
}
