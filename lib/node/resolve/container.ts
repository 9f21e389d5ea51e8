import { isUtf8 } from 'node:buffer';
import type { Volume } from '../../pod-spec/admission.js';
import { fieldValue, type HostFacts, resourceValue } from '../../pod-spec/downward.js';
import { expand } from '../../pod-spec/expand.js';
import { resolveMounts } from '../../pod-spec/mounts.js';
import type { Source, SourceKind, SourceReader } from '../../pod-spec/projection.js';
import type { Container, Pod, ResolvedContainer } from '../../provider/index.js';
import type { Variables } from './services.js';

type Env = Map<string, string>;
type EnvVar = NonNullable<Container['env']>[number];

const KIND_NAMES = { secret: 'Secret', configmap: 'ConfigMap' };

/** All that a container is resolved against. */
export interface ContainerInputs {
  pod: Pod;
  sources: SourceReader;
  serviceVariables: Variables;
  placement: HostFacts;
  /** The volumes that the provider will get. */
  volumes: Volume[];
}

/** The decoded values of each version of a Secret, so that all its pods share one copy. */
const secretTexts = new WeakMap<Source, Map<string, string>>();

function textOf(kind: SourceKind, source: Source, key: string, variable: string): string {
  const stored = source.data?.[key] ?? '';
  if (kind === 'configmap') return stored;
  const texts = secretTexts.get(source) ?? new Map<string, string>();
  const known = texts.get(key);
  if (known !== undefined) return known;
  const bytes = Buffer.from(stored, 'base64');
  if (!isUtf8(bytes))
    throw new Error(`the value of ${variable} is not UTF-8 text; mount the Secret as a volume instead`);
  const text = bytes.toString();
  secretTexts.set(source, texts.set(key, text));
  return text;
}

async function addEnvFrom(env: Env, container: Container, { sources }: ContainerInputs): Promise<void> {
  for (const { prefix = '', secretRef, configMapRef } of container.envFrom ?? []) {
    const kind = secretRef ? 'secret' : 'configmap';
    const source = (await sources.read(kind, secretRef ?? configMapRef ?? {})) ?? {};
    for (const key of Object.keys(source.data ?? {})) env.set(prefix + key, textOf(kind, source, key, prefix + key));
  }
}

/** Undefined for an optional source that is missing, which leaves the variable as it was. */
async function referencedValue(
  { name, valueFrom = {} }: EnvVar,
  container: Container,
  inputs: ContainerInputs,
): Promise<string | undefined> {
  const { pod, sources, placement } = inputs;
  const { fieldRef, resourceFieldRef, secretKeyRef, configMapKeyRef } = valueFrom;
  if (fieldRef) return fieldValue(pod, fieldRef.fieldPath, placement);
  if (resourceFieldRef) return resourceValue(pod, { containerName: container.name, ...resourceFieldRef }, placement);
  const ref = secretKeyRef ?? configMapKeyRef;
  if (!ref) throw new Error(`this node cannot honour the ${Object.keys(valueFrom).join()} of the variable ${name}`);
  const kind = secretKeyRef ? 'secret' : 'configmap';
  const source = (await sources.read(kind, ref, [ref.key])) ?? {};
  if (Object.hasOwn(source.data ?? {}, ref.key)) return textOf(kind, source, ref.key, name);
  if (ref.optional) return undefined;
  throw new Error(`couldn't find key ${ref.key} in ${KIND_NAMES[kind]} ${pod.metadata.namespace}/${ref.name}`);
}

async function resolveEnv(container: Container, inputs: ContainerInputs): Promise<Env> {
  const env: Env = new Map(inputs.serviceVariables);
  await addEnvFrom(env, container, inputs);
  for (const variable of container.env ?? []) {
    const value = variable.valueFrom
      ? await referencedValue(variable, container, inputs)
      : expand(variable.value ?? '', (name) => env.get(name));
    if (value !== undefined) env.set(variable.name, value);
  }
  for (const [name, value] of env) {
    if (value.includes('\0'))
      throw new Error(`the value of ${name} holds a NUL byte, which no environment can; mount it as a file instead`);
  }
  return env;
}

/** A container's final env, arguments and mounts, by the kubelet's rules and with its messages. */
export async function resolveContainer(container: Container, inputs: ContainerInputs): Promise<ResolvedContainer> {
  const env = await resolveEnv(container, inputs);
  const expandAll = (words: string[] = []): string[] => words.map((word) => expand(word, (name) => env.get(name)));
  return {
    name: container.name,
    image: container.image ?? '',
    command: expandAll(container.command),
    args: expandAll(container.args),
    env: Object.fromEntries(env),
    ...(container.workingDir && { workingDir: container.workingDir }),
    mounts: resolveMounts(container, env, inputs.volumes),
  };
}
