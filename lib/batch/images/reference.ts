import type { PullCredential } from '../../provider/index.js';

/** An image's name in a registry, with Docker's defaults filled in. */
export interface Reference {
  /** `host[:port]`. */
  registry: string;
  repository: string;
  tag: string;
  /** Wins over the tag when both are given. */
  digest?: string;
}

export const DOCKER_HUB = 'docker.io';
const HUB_NAMES = /^(index|registry-1)\.docker\.io(?=\/|$)/;
const HOST = /^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:\d{1,5})?$/i;
const COMPONENT = /^[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*$/;
const PARTS = /^(?:(?:docker|oras):\/\/)?([^@]+?)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?$/;
const LONGEST_REFERENCE = 512;

/** Reads `[docker://|oras://][host/]name[:tag][@digest]`. Gives nothing for any other text. */
export function parseReference(text: string): Reference | undefined {
  if (text.length > LONGEST_REFERENCE) return undefined;
  const [, name, tag = 'latest', digest] = PARTS.exec(text) ?? [];
  if (name === undefined) return undefined;
  const [first = '', ...rest] = name.split('/');
  const hasHost = rest.length > 0 && (/[.:A-Z]/.test(first) || first === 'localhost');
  const registry = hasHost ? first.toLowerCase().replace(HUB_NAMES, DOCKER_HUB) : DOCKER_HUB;
  const path = hasHost ? rest : [first, ...rest];
  if (!HOST.test(registry) || !path.every((component) => COMPONENT.test(component))) return undefined;
  if (registry === DOCKER_HUB && path.length === 1) path.unshift('library');
  return { registry, repository: path.join('/'), tag, digest };
}

export const nameOf = (reference: Reference): string => `${reference.registry}/${reference.repository}`;

/** One spelling for all the ways to write the same image. */
export const canonical = (reference: Reference): string =>
  nameOf(reference) + (reference.digest ? `@${reference.digest}` : `:${reference.tag}`);

function hostMatches(pattern: string, host: string): boolean {
  const literals = pattern
    .toLowerCase()
    .split(/\*+/)
    .map((part) => part.replace(/[^\w]/g, '\\$&'));
  return literals.length <= 8 && new RegExp(`^${literals.join('[^.:]*')}$`).test(host);
}

/** Whether the image lies under one of these `host[:port][/path]`, in whose host `*` stands for part of a label. */
export function isUnder(reference: Reference, places: string[]): boolean {
  return places.some((place) => {
    const [host = '', ...path] = place.replace(HUB_NAMES, DOCKER_HUB).split('/').filter(Boolean);
    const components = reference.repository.split('/');
    return hostMatches(host, reference.registry) && path.every((part, index) => part === components[index]);
  });
}

/** The credentials that apply to an image, the most specific first, as a kubelet tries them. */
export function credentialsFor(reference: Reference, credentials: PullCredential[]): PullCredential[] {
  return credentials
    .filter(({ registry }) => {
      const [host = '', ...path] = registry.replace(HUB_NAMES, DOCKER_HUB).split('/');
      const prefix = path.join('/').replace(/^v[12](\/|$)/, '');
      return hostMatches(host, reference.registry) && reference.repository.startsWith(prefix);
    })
    .sort((a, b) => b.registry.length - a.registry.length);
}
