import { expand } from '../../pod-spec/expand.js';
import type { SourceReader } from '../../pod-spec/projection.js';
import type { Container, PodEvent } from '../../provider/index.js';

/** The variables whose values a text takes in through `$(NAME)`. */
function referencesIn(text: string): string[] {
  const names: string[] = [];
  expand(text, (name) => void names.push(name));
  return names;
}

/** The variables that end up with a Secret's value, or with text that holds one. */
async function secretVariables({ env = [], envFrom = [] }: Container, sources: SourceReader): Promise<Set<string>> {
  const names = new Set<string>();
  const mark = (name: string, isSecret: boolean): unknown => (isSecret ? names.add(name) : names.delete(name));
  for (const { prefix = '', secretRef, configMapRef } of envFrom) {
    const source = await sources.read(secretRef ? 'secret' : 'configmap', secretRef ?? configMapRef ?? {});
    for (const key of Object.keys(source?.data ?? {})) mark(prefix + key, secretRef !== undefined);
  }
  for (const { name, value = '', valueFrom } of env) {
    const holdsSecret = referencesIn(value).some((other) => names.has(other));
    mark(name, valueFrom ? valueFrom.secretKeyRef !== undefined : holdsSecret);
  }
  return names;
}

/** Warns if `$(NAME)` puts a Secret on the command line, which every user of a shared machine can read. */
export async function exposedSecretWarning(container: Container, sources: SourceReader): Promise<PodEvent | undefined> {
  const used = new Set([...(container.command ?? []), ...(container.args ?? [])].flatMap(referencesIn));
  if (used.size === 0) return undefined;
  const secret = await secretVariables(container, sources);
  const exposed = [...used].filter((name) => secret.has(name));
  if (exposed.length === 0) return undefined;
  const message =
    `${exposed.map((name) => `$(${name})`).join(', ')} puts a Secret's value on the command line of the container ` +
    `${container.name}, where other users of the machine can see it. Let the program read the variable or a file`;
  return { type: 'Warning', reason: 'SecretOnCommandLine', message, container: container.name };
}
