import { z } from 'zod';
import type { Pod, PullCredential } from '../../provider/index.js';
import type { PodSources } from './pod-sources.js';
import type { SourceObject } from './watched-objects.js';

const credentialsSchema = z.record(
  z.string(),
  z.object({ username: z.string().nullish(), password: z.string().nullish(), auth: z.string().nullish() }),
);

const decode = (base64: string): string => Buffer.from(base64, 'base64').toString();

/** Docker writes its keys as URLs, with the API's version, and has a name of its own for its hub. */
const registryOf = (key: string): string =>
  key
    .replace(/^https?:\/\//, '')
    .replace(/^([^/]+)\/v[12](\/|$)/, '$1/')
    .replace(/\/$/, '')
    .replace(/^index\.docker\.io(?=\/|$)/, 'docker.io');

/** Undefined if the Secret is not a Docker configuration. */
export function loginsIn({ data }: SourceObject): PullCredential[] | undefined {
  try {
    const current = data?.['.dockerconfigjson'];
    const config = JSON.parse(decode(current ?? data?.['.dockercfg'] ?? '')) as { auths?: unknown };
    return Object.entries(credentialsSchema.parse(current === undefined ? config : config.auths)).map(
      ([key, { username, password, auth }]) => {
        const [user, ...rest] = auth ? decode(auth).split(':') : [username, password];
        return { registry: registryOf(key), username: user ?? '', password: rest.join(':') };
      },
    );
  } catch {
    return undefined;
  }
}

/** Reads `imagePullSecrets`. Like a kubelet, it goes on without those that are absent or malformed, and names them. */
export async function resolvePullCredentials(
  pod: Pod,
  sources: PodSources,
): Promise<{ credentials: PullCredential[]; unusable: string[] }> {
  const credentials: PullCredential[] = [];
  const unusable: string[] = [];
  for (const { name } of pod.spec.imagePullSecrets ?? []) {
    if (!name) continue;
    const secret = await sources.read('secret', { name, optional: true });
    const found = secret && loginsIn(secret);
    if (found) credentials.push(...found);
    else unusable.push(name);
  }
  return { credentials, unusable };
}
