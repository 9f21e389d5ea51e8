import { readFileSync } from 'node:fs';
import { getSystemErrorMap } from 'node:util';
import { OptionsError } from './options.js';
import { decodeText } from './text.js';

/** A line break, a long run of letters and digits, or a closing UUID: the marks of a key or a token. */
const LIKE_A_SECRET = /[\r\n]|[A-Za-z0-9+=_]{32,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** The bytes of the file that the setting `key` names. People put content there by mistake, so errors hide that. */
export function readSettingBytes(key: string, file: string): Buffer {
  try {
    return readFileSync(file);
  } catch (error) {
    const { code, errno = 0 } = error as NodeJS.ErrnoException;
    const why = `${code}: ${getSystemErrorMap().get(errno)?.[1] ?? 'not a path'}`;
    const isContent = code !== 'EACCES' && LIKE_A_SECRET.test(file);
    const which = isContent ? 'expected the path of a file, not its content' : file;
    throw new OptionsError(`cannot read "${key}": ${why}: ${which}`);
  }
}

/** The text of the file that the setting `key` names, however it was saved. */
export const readSetting = (key: string, file: string): string => decodeText(readSettingBytes(key, file));
