import { split } from 'shlex';

/** Splits text by the shell's quoting rules, and expands nothing. */
export function splitWords(text: string): string[] {
  const words = split(text.replace(/\\\r?\n/g, ' '));
  if (words.some((word) => /\p{Cc}/u.test(word)))
    throw new Error('a value holds a line break or another control character');
  return words;
}

/** One word for a shell, whatever it holds. */
export const quote = (word: string): string => `'${word.replaceAll("'", "'\\''")}'`;
