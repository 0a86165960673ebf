// For unicode.cpp in a browser, which has Unicode's tables already. Ours would add a tenth to the download.
addToLibrary({
  // Gives the length of the result, which is written only if it fits; or -1 for bytes that are not UTF-8.
  redpoll_compose: (name, size, folds, into, capacity) => {
    let text;
    try {
      text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(HEAPU8.slice(name, name + size));
    } catch {
      return -1;
    }
    if (folds) text = text.normalize("NFKC").toUpperCase().toLowerCase();
    const bytes = new TextEncoder().encode(text.normalize("NFC"));
    if (bytes.length <= capacity) HEAPU8.set(bytes, into);
    return bytes.length;
  },
});
