import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';

/** The text of a file that a person saved: UTF-8, or whatever its byte-order mark says. */
export const decodeText = (bytes: Uint8Array): string => legacyHookDecode(bytes, 'utf-8');
