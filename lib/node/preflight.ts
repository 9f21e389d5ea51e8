import { readFile } from 'node:fs/promises';
import pRetry from 'p-retry';
import type { z } from 'zod';
import { messageOf } from '../common/logger.js';
import { OptionsError } from '../common/options.js';
import { hasStatus, isPassing } from './kube/api-error.js';
import type { KubeClient } from './kube/client.js';
import { objectPath } from './kube/objects.js';
import {
  describePermission,
  hasNodeIdentity,
  missingPermissions,
  neededPermissions,
  type Permission,
} from './kube/permissions.js';
import type { Service } from './resolve/services.js';
import type { nodeOptionsSchema } from './virtual-node-options.js';

export type Settings = z.output<typeof nodeOptionsSchema>;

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

async function readPodCa({ podApiServer }: Settings): Promise<string | undefined> {
  const { ca, caFile } = podApiServer ?? {};
  const pem =
    caFile === undefined
      ? ca
      : await readFile(caFile, 'utf8').catch((error: unknown) => {
          throw new OptionsError(`podApiServer.caFile: ${messageOf(error)}`);
        });
  if (pem === undefined || (pem.includes('-----BEGIN CERTIFICATE-----') && !pem.includes('PRIVATE KEY-----')))
    return pem;
  throw new OptionsError(
    `podApiServer.${caFile === undefined ? 'ca' : 'caFile'}: expected PEM certificates and no key, since every pod gets a copy`,
  );
}

async function checkRights(client: KubeClient, settings: Settings, signal: AbortSignal): Promise<string | undefined> {
  const { name, namespaces, server, clusterId, podApiServer } = settings;
  if (await hasNodeIdentity(client, signal)) {
    if (!settings.injectAwsIdentity) return undefined;
    throw new OptionsError(
      "injectAwsIdentity cannot work under a system:node identity, which may request only the tokens that a pod's spec lists: " +
        'turn it off, or run the node as a ServiceAccount',
    );
  }
  const isKubernetesService = (permission: Permission): boolean =>
    permission.name === 'kubernetes' && permission.resource === 'services';
  const needed = neededPermissions({ name, namespaces, requestsCertificate: server.requestCertificate }).filter(
    (permission) => !(isKubernetesService(permission) && clusterId && podApiServer),
  );
  const missing = await missingPermissions(client, needed, signal);
  if (missing.length === 0) return undefined;
  const shortfall = `the node lacks permissions; add these RBAC rules:\n${missing.map((permission) => `- ${describePermission(permission)}`).join('\n')}`;
  if (missing.some((permission) => VITAL_RESOURCES.includes(permission.resource) || isKubernetesService(permission)))
    throw new Error(shortfall);
  return shortfall;
}

async function check(client: KubeClient, settings: Settings, signal: AbortSignal): Promise<Preflight> {
  const { clusterId, podApiServer } = settings;
  const podCa = await readPodCa(settings);
  const shortfall = await checkRights(client, settings, signal);
  const service =
    clusterId && podApiServer
      ? {}
      : await client.get<Service>(objectPath('services', 'default', 'kubernetes'), { signal });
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

const isNetworkFault = (error: Error): boolean =>
  /^E[A-Z_]+$/.test((error.cause as NodeJS.ErrnoException | undefined)?.code ?? '') &&
  !(error.cause as NodeJS.ErrnoException).code?.startsWith('ERR_');

/** Checks the credentials, the permissions and the settings that need the cluster. It rides out an API server that is away for a few seconds. */
export async function preflight(client: KubeClient, settings: Settings, signal: AbortSignal): Promise<Preflight> {
  const shouldRetry = ({ error }: { error: Error }): boolean =>
    'status' in error ? isPassing(error) : isNetworkFault(error);
  return pRetry(() => check(client, settings, signal), { retries: 5, minTimeout: 200, signal, shouldRetry }).catch(
    (error: unknown) => {
      if (!hasStatus(error, 401)) throw error;
      throw new Error(
        "the API server refused the node's credentials: check that those of the kubeconfig or service account are valid",
        { cause: error },
      );
    },
  );
}
