import { allContainers } from '../../pod-spec/pods.js';
import type { Container, Pod } from '../../provider/index.js';
import type { PodAmender } from './amender.js';

const PREFIX = 'eks.amazonaws.com';
const VOLUME = 'aws-iam-token';
const FOLDER = `/var/run/secrets/${PREFIX}/serviceaccount`;
const DEFAULT_SECONDS = 86_400;
const SHORTEST_SECONDS = 600;
const IDENTITY_VARIABLES = ['AWS_ROLE_ARN', 'AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_CONTAINER_CREDENTIALS_FULL_URI'];

export const ROLE_ANNOTATION = `${PREFIX}/role-arn`;

const defines = ({ env = [] }: Container, names: string[]): boolean => env.some(({ name }) => names.includes(name));

/** The containers that the webhook would give an identity, and that have none. */
export function containersWithoutIdentity(pod: Pod): Container[] {
  const skipped = (pod.metadata.annotations?.[`${PREFIX}/skip-containers`] ?? '').split(',').map((name) => name.trim());
  return allContainers(pod).filter(
    (container) => !skipped.includes(container.name) && !defines(container, IDENTITY_VARIABLES),
  );
}

function tokenVolume(pod: Pod, account: Record<string, string>): NonNullable<Pod['spec']['volumes']>[number] {
  const key = `${PREFIX}/token-expiration`;
  const asked = [pod.metadata.annotations?.[key], account[key]].find(
    (text) => text !== undefined && /^\d+$/.test(text),
  );
  const expirationSeconds = Math.max(SHORTEST_SECONDS, Number(asked ?? DEFAULT_SECONDS));
  const audience = account[`${PREFIX}/audience`] ?? 'sts.amazonaws.com';
  return {
    name: VOLUME,
    projected: { sources: [{ serviceAccountToken: { audience, expirationSeconds, path: 'token' } }] },
  };
}

/** Adds what the EKS pod identity webhook adds, to the containers that it skipped. */
export const injectAwsIdentity: PodAmender = async (pod, ctx) => {
  const containers = containersWithoutIdentity(pod);
  if (containers.length === 0) return;
  const account = await ctx.accountAnnotations();
  const role = account[ROLE_ANNOTATION];
  if (!role) return;
  const volumes = (pod.spec.volumes ??= []);
  if (!volumes.some(({ name }) => name === VOLUME)) volumes.push(tokenVolume(pod, account));
  for (const container of containers) {
    const env = (container.env ??= []);
    const mounts = (container.volumeMounts ??= []);
    const regional = { name: 'AWS_STS_REGIONAL_ENDPOINTS', value: 'regional' };
    if (account[`${PREFIX}/sts-regional-endpoints`] === 'true' && !defines(container, [regional.name]))
      env.push(regional);
    env.push({ name: 'AWS_ROLE_ARN', value: role }, { name: 'AWS_WEB_IDENTITY_TOKEN_FILE', value: `${FOLDER}/token` });
    if (!mounts.some(({ name }) => name === VOLUME)) mounts.push({ name: VOLUME, mountPath: FOLDER, readOnly: true });
  }
};
