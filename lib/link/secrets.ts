import { z } from 'zod';
import { optionSchemas } from '../common/option-schemas.js';
import { readSetting } from '../common/setting-file.js';

const TOKEN = /^[\x21-\x7e]+$/;

export const fileSchema = optionSchemas.path.optional();
export const tokenShape = {
  token: z.string().regex(TOKEN, 'expected printable ASCII without spaces').optional(),
  tokenFile: fileSchema,
};

/** A bearer token, given in one of two ways. */
export interface TokenOptions {
  token?: string;
  /** Read for every request, so it can be rotated. White space around the token is ignored. */
  tokenFile?: string;
}

/** A zod check that no two of the keys are set. */
export const atMostOneOf = (...keys: string[]): z.core.$ZodCheck<object> =>
  z.refine(
    (value) => Object.entries(value).filter(([key, set]) => keys.includes(key) && set !== undefined).length <= 1,
    `set only one of: ${keys.join(', ')}`,
  );

export function usableToken(token: string, source: string): string {
  if (!TOKEN.test(token)) throw new Error(`${source} must hold one token: printable ASCII without spaces`);
  return token;
}

/** The token at this moment, if one is set. An empty file is an error unless `emptyMeansNone`. */
export function currentToken({
  token,
  tokenFile,
  emptyMeansNone,
}: TokenOptions & { emptyMeansNone?: boolean }): string | undefined {
  if (tokenFile === undefined) return token;
  const text = readSetting('tokenFile', tokenFile).trim();
  return text === '' && emptyMeansNone ? undefined : usableToken(text, `the token file ${tokenFile}`);
}
