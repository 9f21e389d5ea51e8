import { stringify } from 'yaml';
import { loadConfig } from './config.js';
import type { ConfigFlags } from './flags.js';
import { isMapping } from './outline.js';
import { bothSections } from './sections.js';

const HIDDEN = '(hidden)';
const SECRET_KEY = /token|secret|pass(word|wd|phrase)|credential|auth|key|jwt|cookie/i;
/** These say where a secret is, or how it is used. */
const HARMLESS_KEY = /(File|Url|Seconds)$|^key$/;
/** The names in these tables are the user's own, and say nothing of their values. */
const OPAQUE_KEY = /^(env|headers)$/;
const LOGIN_IN_URL = /(?<=:\/\/)[^/\s]*@/g;
const QUERY_IN_URL = /(?<=:\/\/[^\s?]*\?)\S+/g;

const isSecret = (key: string): boolean => OPAQUE_KEY.test(key) || (SECRET_KEY.test(key) && !HARMLESS_KEY.test(key));

/** A copy of the settings without what may be a secret. It goes by names, since a plugin's options can be anything. */
function withoutSecrets(value: unknown, secret = false): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutSecrets(item, secret));
  if (isMapping(value)) {
    const entries = Object.entries(value).map(([key, child]) => [key, withoutSecrets(child, secret || isSecret(key))]);
    return Object.fromEntries(entries);
  }
  if (value === undefined || typeof value === 'boolean') return value;
  if (secret) return HIDDEN;
  if (value instanceof RegExp) return value.source;
  return typeof value === 'string' ? value.replace(LOGIN_IN_URL, `${HIDDEN}@`).replace(QUERY_IN_URL, HIDDEN) : value;
}

/** Prints the settings in force: the file, the variables and the flags, with every default. */
export async function runConfig(flags: ConfigFlags): Promise<void> {
  const { config } = await loadConfig(flags, bothSections);
  console.log(stringify(withoutSecrets(config), { aliasDuplicateObjects: false }).trimEnd());
}
