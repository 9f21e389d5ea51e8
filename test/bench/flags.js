import { InvalidArgumentError } from 'commander';

/** Parses a flag's value as a whole number of at least `least`. */
export const wholeNumber = (least) => (text) => {
  if (!/^\d+$/.test(text) || Number(text) < least)
    throw new InvalidArgumentError(`Expected a whole number of at least ${least}.`);
  return Number(text);
};
