from bots.adapters.http import HttpAdapter


class MatrixAdapter(HttpAdapter):
    label = "Matrix"
