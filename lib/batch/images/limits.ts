const MOST_FILES = 2_000_000;

export const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;

/** The image is past a limit, or malformed, so fetching the same digest again would change nothing. */
export class UnusableImageError extends Error {}

export function checkFitsCache(bytes: number, maxBytes: number): void {
  if (bytes <= maxBytes) return;
  throw new UnusableImageError(
    `the image has ${mebibytes(bytes)}, more than the image cache's limit of ${mebibytes(maxBytes)}`,
  );
}

export function checkUnpackedSize(bytes: number, maxBytes: number): void {
  if (bytes <= maxBytes) return;
  throw new UnusableImageError(`the image unpacks to more than the limit of ${mebibytes(maxBytes)}`);
}

export function checkFileCount(files: number): void {
  if (files > MOST_FILES) throw new UnusableImageError(`the image has more than ${MOST_FILES} files`);
}
