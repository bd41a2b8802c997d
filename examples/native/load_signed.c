/* Loads a bundle only if a trusted key has signed it, with OpenSSL to check the signature. */
#include <gfxpack.h>

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>

static int verify(void *key, const uint8_t *message, size_t bytes, const uint8_t *signature) {
    EVP_MD_CTX *check = EVP_MD_CTX_new();
    int is_valid = check && EVP_DigestVerifyInit(check, NULL, NULL, NULL, key) == 1 &&
                   EVP_DigestVerify(check, signature, GFXPACK_SIGNATURE_BYTES, message, bytes) == 1;
    EVP_MD_CTX_free(check);
    return is_valid ? 0 : 1;
}

static EVP_PKEY *read_public_key(const char *path) {
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *key = file ? PEM_read_bio_PUBKEY(file, NULL, NULL, NULL) : NULL;
    BIO_free(file);
    return key;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) {
        fprintf(stderr, "usage: %s BUNDLE KEY.pub [DEVICE]\n", argv[0]);
        return 2;
    }
    EVP_PKEY *key = read_public_key(argv[2]);
    if (!key) {
        fprintf(stderr, "error: '%s' is not a public key in PEM form.\n", argv[2]);
        return 1;
    }
    gfxpack_options options = {.struct_size = sizeof options,
                               .device = argc == 4 ? argv[3] : "auto",
                               .verify = verify,
                               .user = key};
    gfxpack_model *model;
    gfxpack_error error;
    gfxpack_status status = gfxpack_load(argv[1], &options, &model, &error);
    if (status)
        fprintf(stderr, "error: %s\n", error.message);
    else
        printf("Loaded on %s.\n", gfxpack_model_device(model)->device);

    gfxpack_unload(model);
    EVP_PKEY_free(key);
    return status ? 1 : 0;
}
