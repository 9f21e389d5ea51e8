import { z } from 'zod';
import { allContainers } from '../../pod-spec/pods.js';
import type { Container, Pod, PodEvent } from '../../provider/index.js';
import type { PodAmender } from './amender.js';

const PREFIX = 'eks.amazonaws.com';
const VOLUME = 'aws-iam-token';
const FOLDER = `/var/run/secrets/${PREFIX}/serviceaccount`;
const DEFAULT_SECONDS = 86_400;
const SHORTEST_SECONDS = 600;
const AGENT_VARIABLE = 'AWS_CONTAINER_CREDENTIALS_FULL_URI';
const IDENTITY_VARIABLES = ['AWS_ROLE_ARN', 'AWS_WEB_IDENTITY_TOKEN_FILE', AGENT_VARIABLE];
const REGION_VARIABLES = ['AWS_REGION', 'AWS_DEFAULT_REGION'];
const STS_VARIABLE = 'AWS_STS_REGIONAL_ENDPOINTS';
/** Where the agent of EKS Pod Identity listens on each EKS node. */
const AGENT_URL = /^http:\/\/(169\.254\.170\.23|\[fd00:ec2::23\])[:/]/;
/** The webhook is never called for a pod with this label, whatever its value. */
const OPT_OUT_LABEL = `${PREFIX}/skip-pod-identity-webhook`;

const ROLE_ANNOTATION = `${PREFIX}/role-arn`;

/** What the cluster's identity webhook is set to, so that amended pods get the same as others. */
export interface AwsIdentityOptions {
  /** Becomes `AWS_REGION` and `AWS_DEFAULT_REGION` of containers that set neither. Default: none. */
  region?: string;
  /** Use the region's own STS endpoint, unless the ServiceAccount says otherwise. Default false. */
  regionalSts?: boolean;
}

/** The node's `injectAwsIdentity` setting. */
export const awsIdentitySchema = z.union([
  z.boolean(),
  z.strictObject({
    region: z
      .string()
      .regex(/^[a-z]+(-[a-z]+)+-\d+$/, 'expected a region such as eu-west-1')
      .optional(),
    regionalSts: z.boolean().optional(),
  }),
]);

type Annotations = Record<string, string>;

const defines = ({ env = [] }: Container, names: string[]): boolean => env.some(({ name }) => names.includes(name));

/** As Go's `strconv.ParseBool` reads it. */
function goBoolean(text = ''): boolean | undefined {
  if (/^(1|t|T|true|True|TRUE)$/.test(text)) return true;
  return /^(0|f|F|false|False|FALSE)$/.test(text) ? false : undefined;
}

/** The containers that the webhook would give an identity, and that have none. */
function containersWithoutIdentity(pod: Pod): Container[] {
  const { labels = {}, annotations = {} } = pod.metadata;
  if (Object.hasOwn(labels, OPT_OUT_LABEL)) return [];
  const skipped = (annotations[`${PREFIX}/skip-containers`] ?? '').split(',').map((name) => name.trim());
  return allContainers(pod).filter(
    (container) => !skipped.includes(container.name) && !defines(container, IDENTITY_VARIABLES),
  );
}

function tokenVolume(pod: Pod, account: Annotations): NonNullable<Pod['spec']['volumes']>[number] {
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

function addIdentity(container: Container, role: string, { region, regionalSts }: AwsIdentityOptions): void {
  const env = [...(container.env ?? [])];
  if (regionalSts && !defines(container, [STS_VARIABLE])) env.push({ name: STS_VARIABLE, value: 'regional' });
  if (region && !defines(container, REGION_VARIABLES))
    env.push(...REGION_VARIABLES.map((name) => ({ name, value: region })));
  env.push({ name: 'AWS_ROLE_ARN', value: role }, { name: 'AWS_WEB_IDENTITY_TOKEN_FILE', value: `${FOLDER}/token` });
  container.env = env;
  container.volumeMounts ??= [];
  if (!container.volumeMounts.some(({ name }) => name === VOLUME))
    container.volumeMounts.push({ name: VOLUME, mountPath: FOLDER, readOnly: true });
}

/** Adds what the EKS pod identity webhook adds, to the containers that it missed. */
export function awsIdentityAmender(setting: true | AwsIdentityOptions): PodAmender {
  const options = setting === true ? {} : setting;
  return async (pod, ctx) => {
    const containers = containersWithoutIdentity(pod);
    if (containers.length === 0) return;
    const account = await ctx.accountAnnotations();
    const role = account[ROLE_ANNOTATION];
    if (!role) return;
    pod.spec.volumes ??= [];
    if (!pod.spec.volumes.some(({ name }) => name === VOLUME)) pod.spec.volumes.push(tokenVolume(pod, account));
    const regionalSts = goBoolean(account[`${PREFIX}/sts-regional-endpoints`]) ?? options.regionalSts;
    for (const container of containers) addIdentity(container, role, { ...options, regionalSts });
  };
}

const namesOf = (containers: Container[]): string => `[${containers.map(({ name }) => name).join(' ')}]`;

function agentWarning(pod: Pod): PodEvent[] {
  const asksAgent = ({ env = [] }: Container): boolean =>
    env.some(({ name, value = '' }) => name === AGENT_VARIABLE && AGENT_URL.test(value));
  const containers = allContainers(pod).filter(asksAgent);
  if (containers.length === 0) return [];
  const message =
    `The containers ${namesOf(containers)} get their AWS identity from the EKS Pod Identity agent, which does not ` +
    `run where this node's pods do. Remove the association, and give the ServiceAccount ${ROLE_ANNOTATION} instead`;
  return [{ type: 'Warning', reason: 'IdentityAgentUnreachable', message }];
}

function missedWarning(pod: Pod, account: Annotations): PodEvent[] {
  const containers = containersWithoutIdentity(pod);
  if (!account[ROLE_ANNOTATION] || containers.length === 0) return [];
  const message =
    `The ServiceAccount ${pod.spec.serviceAccountName} has ${ROLE_ANNOTATION}, but the identity webhook gave no AWS ` +
    `identity to the containers ${namesOf(containers)}; it can miss an account created a moment before the pod. ` +
    "Create the pod again, or turn on the node's injectAwsIdentity setting";
  return [{ type: 'Warning', reason: 'IdentityNotInjected', message }];
}

/** Why the pod will not have the AWS identity that its author expects. `account` is its account's annotations. */
export const awsIdentityWarnings = (pod: Pod, account: Annotations): PodEvent[] => [
  ...agentWarning(pod),
  ...missedWarning(pod, account),
];
